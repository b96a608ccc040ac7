"""Folding the PID segments of one patient into a `PatientFact`."""

from collections.abc import Sequence

from msgspec.structs import replace

from afterward.chart.facts import PatientFact

HOME_PHONES, WORK_PHONES = "home_phones", "work_phones"
"""In `PatientFact.changes`: the two parts of `phones`, which separate fields set."""


def fold_patient_updates(updates: Sequence[PatientFact]) -> list[PatientFact]:
    """Return the first and the last version that the sorted `updates` give. A FHIR version sets every field.

    The first version dates the record, which decides the id of duplicates.
    """
    if not updates:
        return []
    person, is_flagged_dead = updates[0], False
    for update in updates:
        if update.changes is None:
            person, is_flagged_dead = update, update.dead
            continue
        if "dead" in update.changes:
            is_flagged_dead = update.dead
        home, work = (update if part in update.changes else person for part in (HOME_PHONES, WORK_PHONES))
        person = replace(
            person,
            updated=update.updated,
            version=None,
            arrival=update.arrival,
            phones=(
                *(phone for phone in home.phones if phone.use != "work"),
                *(phone for phone in work.phones if phone.use == "work"),
            ),
            **{
                name: getattr(update, name)
                for name in update.changes
                if name not in (HOME_PHONES, WORK_PHONES)
            },
        )
        person.dead = is_flagged_dead or person.died is not None
    if len(updates) == 1:
        return [person]
    return [replace(person, updated=updates[0].updated, arrival=updates[0].arrival), person]
