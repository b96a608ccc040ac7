"""The storage keys of facts, and the rules for linking them.

A fact is stored under its subject as the sender referenced it: `Patient/1`, or a hashed identifier. A fact
without a subject, such as a deletion, is stored under its own resource.

A store links two keys, permanently and in both directions, when `get_linked_keys` says so or when both hold
versions of one resource. Following links from any key (see `afterward.chart.linking`) reaches every fact that
can affect it. Versions, merges and moved results are resolved only after that, so arrival order does not
matter.
"""

from hashlib import blake2b

from afterward.chart.facts import Fact, MergeFact, PatientFact, TreatmentFact

PATIENT_KEY_PREFIX = "Patient/"
CONTAINED = "#"
"""A contained resource is named `Type/id#local-id`, after its container."""
HL7V2_RESULT_PREFIX = "Observation/obx:"
"""The start of an OBX segment's resource. No FHIR id has a colon."""
HL7V2_PROCEDURE_PREFIXES = ("Procedure/Encounter/", "Procedure/Patient/")
"""The start of a PR1 segment's resource, which names its visit or patient. No FHIR id has a slash."""
LINKING_FACT_TYPES = (PatientFact, MergeFact, TreatmentFact)
"""The types for which `get_linked_keys` can return keys. Hot loops skip the call for the others."""
_IDENTIFIER_KEY_PREFIX = "identifier/"
_MEDICATION_KEY_PREFIX = "Medication/"


def _hash_parts(*parts: str) -> str:
    # Identifiers include national numbers, which must not appear in key names.
    return blake2b("|".join(parts).encode(), digest_size=12).hexdigest()


def make_identifier_key(system: str | None, value: str) -> str:
    """Return the hashed storage key of a patient identifier."""
    return _IDENTIFIER_KEY_PREFIX + _hash_parts(system or "", value)


def is_identifier_key(key: str) -> bool:
    return key.startswith(_IDENTIFIER_KEY_PREFIX)


def make_record_number_key(system: str | None, value: str, born: str) -> str:
    """Return the hashed key that Patients with this record number and birth date (`born`) share."""
    return "record/" + _hash_parts(system or "", value, born)


def get_linked_keys(fact: Fact) -> tuple[str, ...]:
    """Return the keys that `fact` links to its own key."""
    if isinstance(fact, TreatmentFact):
        return (fact.medication,) if fact.medication else ()
    if isinstance(fact, PatientFact):
        return fact.identifiers + fact.records + fact.replaced_by + fact.replaces
    if isinstance(fact, MergeFact):
        return tuple(key for pair in fact.pairs for key in pair if key != fact.key)
    return ()


def is_shared_key(key: str) -> bool:
    """Return whether the facts of `key` serve many patients. A new fact there makes its linked keys due."""
    return key.startswith(_MEDICATION_KEY_PREFIX)


def should_follow_links(key: str, has_facts: bool) -> bool:
    """Return whether traversal continues through `key`, which has facts if `has_facts`.

    It stops at a Medication and at an identifier without facts (such as a placeholder number), since these
    would connect unrelated patients.
    """
    return not is_shared_key(key) and (has_facts or not is_identifier_key(key))
