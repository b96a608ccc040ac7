"""Assignment of stored records to a snapshot's patient, after merges, unmerges and moved encounters."""

from typing import NamedTuple

from msgspec.structs import replace

from afterward.events import PatientIdentity, Snapshot
from afterward.ids import derive_id
from afterward.policy.entities import Assessment, PatientRecord, RecordSet, Task


class RecordAssignment(NamedTuple):
    owned: RecordSet
    """The records assigned to the snapshot's patient."""
    released: RecordSet
    """The records reassigned to unmerged patients, whose own snapshots will reconcile them."""
    contested: set[str]
    """Encounters that a newer snapshot has shown to be another patient's."""


def get_patient_ids(snapshot: Snapshot) -> set[str]:
    """Return the id of the snapshot's patient and the ids merged into it."""
    return {snapshot.patient, *snapshot.merged}


def get_encounter_ids(snapshot: Snapshot) -> set[str]:
    """Return the ids of all stays and prediction points in `snapshot`."""
    return (
        {stay.encounter for stay in snapshot.stays}
        | {point.encounter for point in snapshot.moments}
        | {point.encounter for point in snapshot.closed}
    )


def assign_records(snapshot: Snapshot, existing: RecordSet) -> RecordAssignment | None:
    """Split `existing` into the records of the snapshot's patient and those of patients now unmerged from it.

    Returns None if `snapshot` is stale: `existing` has a newer revision of one of its patient ids.
    """
    survivor_id = snapshot.patient
    patient_ids = get_patient_ids(snapshot)
    encounters = get_encounter_ids(snapshot)
    newer_patient_ids = {patient.id for patient in existing.patients if patient.revision > snapshot.revision}
    if newer_patient_ids & patient_ids:
        return None
    contested = {
        assessment.encounter
        for assessment in existing.assessments
        if assessment.patient in newer_patient_ids and not assessment.is_withdrawn
    }
    encounters -= contested
    unmerged = {
        patient.id: patient
        for patient in existing.patients
        if patient.survivor in patient_ids and patient.id not in patient_ids
    }

    owned = RecordSet(_build_patient_records(snapshot, existing.patients), [], [])
    released = RecordSet([replace(patient, survivor=patient.id) for patient in unmerged.values()], [], [])
    for assessment in existing.assessments:
        if assessment.patient not in patient_ids:
            if assessment.encounter in encounters:
                owned.assessments.append(replace(assessment, patient=survivor_id, origin=survivor_id))
        elif assessment.origin in unmerged and assessment.encounter not in encounters:
            released.assessments.append(replace(assessment, patient=assessment.origin))
        else:
            owned.assessments.append(_reassign_assessment(assessment, survivor_id))

    patient_by_released_id = {assessment.id: assessment.patient for assessment in released.assessments}
    for task in existing.tasks:
        if task.patient in patient_ids and task.assessment in patient_by_released_id:
            released.tasks.append(_reassign_task(task, patient_by_released_id[task.assessment]))
        elif task.patient in patient_ids or task.encounter in encounters:
            owned.tasks.append(_reassign_task(task, survivor_id))
    return RecordAssignment(owned, released, contested)


def _reassign_assessment(assessment: Assessment, patient: str) -> Assessment:
    """Return `assessment` assigned to `patient`, as the same object if it already is."""
    return assessment if assessment.patient == patient else replace(assessment, patient=patient)


def _reassign_task(task: Task, patient: str) -> Task:
    """Return `task` assigned to `patient`. A change of patient clears the name, record number and phone."""
    if task.patient == patient:
        return task
    return replace(task, patient=patient, name=None, record_number=None, phone=None)


def _build_patient_records(snapshot: Snapshot, stored_patients: list[PatientRecord]) -> list[PatientRecord]:
    """Return an updated `PatientRecord` for the snapshot's patient and for each id merged into it."""
    stored_by_id = {patient.id: patient for patient in stored_patients}
    # The digest is stored. Renaming `StayState` or changing its fields changes it, which ends pending undos.
    stay_digest = derive_id("stay", repr(snapshot.stays[-1:]))
    patients = []
    for patient_id in (snapshot.patient, *snapshot.merged):
        # Without open prediction points there is no identity, but write-back may still need the number.
        source: PatientIdentity | PatientRecord | None = (
            snapshot.identity if patient_id == snapshot.patient else None
        )
        source = source or stored_by_id.get(patient_id)
        discharge = snapshot.last_discharge if patient_id == snapshot.patient else None
        patients.append(
            PatientRecord(
                id=patient_id,
                revision=snapshot.revision,
                seen=snapshot.now,
                survivor=snapshot.patient,
                record_number=source.record_number if source else None,
                record_system=source.record_system if source else None,
                dead=snapshot.dead,
                stay_digest=stay_digest,
                former_record_numbers=_collect_former_numbers(stored_by_id.get(patient_id), source),
                name=source.name if source else None,
                last_discharge=discharge.end if discharge else None,
                last_discharge_facility=discharge.facility if discharge else None,
            )
        )
    return patients


def _collect_former_numbers(
    stored: PatientRecord | None, source: PatientIdentity | PatientRecord | None
) -> str | None:
    """Return all record numbers in `stored` or `source` except the current one of `source`, one per line."""
    numbers = set(source.former_record_numbers if isinstance(source, PatientIdentity) else ())
    if stored:
        numbers.update((stored.former_record_numbers or "").split("\n"), [stored.record_number or ""])
    return "\n".join(sorted(numbers - {"", source.record_number if source else ""})) or None
