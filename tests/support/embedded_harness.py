"""An embedded deployment at a fixed time, with helpers to send it resources and read its results."""

import json
from contextlib import contextmanager

from sqlalchemy import select

from afterward.bus.base import Message
from afterward.database import tables
from afterward.database.repository import read_records
from afterward.policy.entities import Assessment, Task
from afterward.settings import load_settings
from afterward.site_config.schema import Site
from afterward.timestamps import to_iso
from afterward_cli.wiring.embedded import EmbeddedDeployment
from tests.support import fhir_builders

NOW = fhir_builders.parse_time("03-16 12:00")


@contextmanager
def open_embedded(data_directory, *resources, now=NOW, site=None, **settings):
    """Yield a deployment in `data_directory` whose clock reads `now`, after it has processed `resources`."""
    with EmbeddedDeployment(
        load_settings(data=data_directory, now=to_iso(now), **settings), site or Site()
    ) as deployment:
        send_resources(deployment, *resources)
        yield deployment


def send_resources(deployment, *resources):
    """Publish `resources` (dicts or raw bytes) to `deployment`, and process them to completion."""
    deployment.publish(
        Message(None, resource if isinstance(resource, bytes) else json.dumps(resource).encode())
        for resource in resources
    )
    deployment.drain()


def build_subject(patient):
    return {"subject": {"reference": f"Patient/{patient}"}}


def build_high_risk_discharge(patient="p", **patient_fields):
    """Return the Patient, Condition and Encounter of a discharge whose LACE risk is above the threshold."""
    return [
        fhir_builders.build_patient(patient, **patient_fields),
        fhir_builders.build_condition(f"{patient}-c", "C78.7", "03-01 08:00", **build_subject(patient)),
        fhir_builders.build_encounter(
            f"{patient}-e", "03-01 08:00", "03-15 12:00", priority="EM", **build_subject(patient)
        ),
    ]


def read_tasks(deployment):
    """Return all stored Tasks, ordered by patient."""
    with deployment.database.read() as connection:
        return read_records(connection, Task, select(tables.tasks).order_by(tables.tasks.c.patient))


def read_feature_rows(deployment):
    """Return the feature row of each patient's current assessment, by patient id."""
    with deployment.database.read() as connection:
        assessments = read_records(connection, Assessment, select(tables.assessments))
    return {assessment.patient: assessment.row for assessment in assessments if not assessment.is_withdrawn}
