"""Discharges whose built-in LACE score exceeds the threshold, for fault tests without a trained model."""

import json

from afterward.timestamps import DAY, HOUR, to_iso
from tests.support import fhir_builders
from tests.support.embedded_harness import build_subject, read_tasks
from tests.support.servers import wait_until
from tests.support.simulated_feed import NOW


def build_discharge(patient_id, now=NOW):
    """Return the JSON documents of a high-risk patient who was discharged an hour before `now`."""
    admitted, discharged = to_iso(int(now - 14 * DAY)), to_iso(int(now - HOUR))
    resources = [
        fhir_builders.build_patient(patient_id, name=[{"family": f"{patient_id}son"}]),
        fhir_builders.build_condition(f"{patient_id}-c", "C78.7", admitted, **build_subject(patient_id)),
        fhir_builders.build_encounter(
            f"{patient_id}-e", admitted, discharged, priority="EM", **build_subject(patient_id)
        ),
        fhir_builders.build_observation(f"{patient_id}-r", 125, admitted, **build_subject(patient_id)),
    ]
    return [json.dumps(resource).encode() for resource in resources]


def get_statuses(installation):
    return [(task.patient, task.status) for task in read_tasks(installation.deployment)]


def wait_for_tasks(installation, *patient_ids):
    """Wait until exactly `patient_ids` have a Task, each with the status `requested`."""
    expected = [(patient_id, "requested") for patient_id in sorted(patient_ids)]
    wait_until(
        lambda: get_statuses(installation) == expected,
        lambda: f"{expected}, not {get_statuses(installation)}:\n{installation.read_logs()[-3000:]}",
    )


def wait_for_log(process, text):
    wait_until(lambda: text in process.log.read_text(), lambda: f"{text!r} in {process.log.read_text()}")
