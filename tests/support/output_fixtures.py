"""Builds every type of FHIR resource that Afterward emits, in every state."""

from msgspec.structs import replace

from afterward.events import PatientIdentity, Reason
from afterward.fhir.output.alerts import build_flag_resource, build_task_resource
from afterward.fhir.output.assessments import build_assessment_resource
from afterward.site_config.writeback import ObservationCode
from afterward_alerting.writeback.patients import replace_feed_references
from afterward_alerting.writeback.supporting_resources import (
    build_device_resource,
    build_observation_resource,
    build_patient_resource,
    build_provenance_resource,
)
from tests.support.alerting_harness import (
    HIGH,
    LOW,
    build_scored_contact,
    build_scored_point,
    build_stay,
    to_timestamp,
)

CODE = ObservationCode(program="general-discharge", system="urn:test:flowsheet", code="risk")
REASONS = (
    Reason(feature="sodium_min", label="Lowest sodium", value=128.0, unit="mmol/L", effect=0.4),
    Reason(feature="albumin_last", label="Last albumin", value=None, effect=-0.1),
)
CHANGES = (
    {"status": "accepted", "owner": "auth0|7", "owner_name": "Ann <b>"},
    {"status": "in-progress", "owner": "Practitioner/9", "business_status": "No answer"},
    {
        "status": "on-hold",
        "snoozed_until": to_timestamp(9),
        "owner": " ",
        "owner_name": " ",
        "business_status": "\t",
    },
    {"status": "completed", "outcome": "Reached\x0b the patient\n"},
    {"status": "rejected", "reason": "Followed elsewhere"},
)


def build_records_in_all_states(alerting_harness):
    """Return `(assessments, tasks)` in every state that rules and users can produce."""
    inpatient_stay, discharged_stay = (
        build_stay(end=None),
        build_stay(disposition="rehabilitation", destination="Elm\x01House"),
    )
    oncologist = {"clinician": "Practitioner/7", "clinician_name": "Dr Oak"}
    markup_identity = PatientIdentity(name=" <script>alert(1)</script>\x02 ")
    changes = [
        alerting_harness.process_event(
            2,
            [inpatient_stay],
            build_scored_point(inpatient_stay, HIGH, "cancer-48h", reasons=REASONS),
            identity=markup_identity,
        ),
        alerting_harness.process_event(
            5,
            [discharged_stay],
            build_scored_point(discharged_stay, 1.0, "cancer-48h", usual_rate=0.2, validated_here=True),
        ),
        alerting_harness.process_event(
            6,
            [discharged_stay],
            build_scored_point(discharged_stay, 0.0, missing=("Albumin",), enough_data=False),
        ),
        alerting_harness.process_event(
            6, [discharged_stay], build_scored_point(discharged_stay, HIGH, enough_data=False), simulated=True
        ),
        alerting_harness.process_event(40, [discharged_stay], build_scored_point(discharged_stay, HIGH)),
        alerting_harness.process_event(
            41,
            [],
            build_scored_contact(38, LOW),
            build_scored_contact(41, point_fields=oncologist, notes=("Weak here.",)),
            simulated=True,
        ),
    ]
    tasks = [task for change in changes for task in change.tasks]
    tasks += [alerting_harness.update_task(**change) for change in CHANGES[:-1]]
    tasks.append(replace(tasks[-1], outcome=None, **CHANGES[-1]))
    return [assessment for change in changes for assessment in change.assessments], tasks


def build_all_output_resources(alerting_harness):
    assessments, tasks = build_records_in_all_states(alerting_harness)
    by_id = {assessment.id: assessment for assessment in assessments}
    resources = [
        build_patient_resource("p1", "urn:test:mrn", "n-1"),
        build_patient_resource("p2", None, None),
    ]
    for assessment in assessments:
        resources += [
            build_assessment_resource(assessment, alerting_harness.site),
            build_observation_resource(assessment, CODE, alerting_harness.site),
        ]
        resources += [build_device_resource(assessment), build_provenance_resource(assessment, assessment)]
    for task in tasks:
        resources += [
            build_task_resource(task),
            build_flag_resource(task),
            build_provenance_resource(task, by_id[task.assessment]),
        ]
    return resources + [
        variant for resource in resources if (variant := replace_feed_references(resource)) != resource
    ]
