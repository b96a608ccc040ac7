import pytest

from afterward.policy.tasks import CloseReason
from tests.support.alerting_harness import (
    HIGH,
    LOW,
    build_scored_contact,
    build_scored_point,
    build_stay,
    to_timestamp,
)


def process_contacts(alerting_harness, contacts):
    """Process one event at the time of each of `contacts`, containing all contacts up to it."""
    for contact_count, (point, _) in enumerate(contacts, 1):
        alerting_harness.process_event(
            (point.as_of - to_timestamp(0)) / 86_400, [], *contacts[:contact_count]
        )


def test_run_of_high_risk_encounters_creates_one_task_for_oncologist(alerting_harness):
    oncologist = {"clinician": "Practitioner/7", "clinician_name": "Dr Oak"}
    process_contacts(
        alerting_harness,
        [
            build_scored_contact(0, 0.199),
            build_scored_contact(7, 0.2, point_fields=oncologist),
            build_scored_contact(27),
            build_scored_contact(47),
        ],
    )
    (task,) = alerting_harness.tasks
    assert (task.status, task.step, task.due, task.encounter) == (
        "requested",
        "conversation",
        to_timestamp(14),
        "c47",
    )
    assert task.clinician == "Practitioner/7"


@pytest.mark.parametrize(
    ("risks", "statuses"),
    [
        ([HIGH, LOW], ["requested"]),
        ([HIGH, LOW, HIGH, LOW], ["requested"]),
        ([HIGH, LOW, LOW], ["cancelled"]),
        ([HIGH, LOW, LOW, HIGH], ["cancelled", "requested"]),
    ],
)
def test_task_is_cancelled_only_after_two_consecutive_low_risks(alerting_harness, risks, statuses):
    process_contacts(alerting_harness, [build_scored_contact(day, risk) for day, risk in enumerate(risks)])
    assert alerting_harness.statuses == statuses
    assert {task.reason for task in alerting_harness.tasks if not task.is_open} <= {CloseReason.TWO_LOW}


def test_insufficient_data_does_not_count_as_low_risk(alerting_harness):
    process_contacts(
        alerting_harness,
        [
            build_scored_contact(0),
            build_scored_contact(1, LOW),
            build_scored_contact(2, LOW, enough_data=False),
        ],
    )
    assert alerting_harness.statuses == ["requested"]


def test_task_with_user_activity_survives_low_risks_but_expires(alerting_harness):
    contacts = [build_scored_contact(0), build_scored_contact(1, LOW), build_scored_contact(2, LOW)]
    process_contacts(alerting_harness, contacts[:1])
    alerting_harness.update_task(status="in-progress")
    alerting_harness.process_event(2, [], *contacts)
    assert alerting_harness.open_task.flag_ended == to_timestamp(2)
    alerting_harness.process_event(30.5, [], *contacts)
    assert alerting_harness.statuses == ["failed"]


def test_task_is_not_repeated_within_90_days_of_completion(alerting_harness):
    alerting_harness.process_event(3, [], build_scored_contact(0))
    alerting_harness.update_task(status="completed")
    for day in (92, 94):
        alerting_harness.process_event(day, [], build_scored_contact(0), build_scored_contact(92))
        assert alerting_harness.statuses == ["completed"]
    alerting_harness.process_event(
        95, [], build_scored_contact(0), build_scored_contact(92), build_scored_contact(95)
    )
    assert alerting_harness.statuses == ["completed", "requested"]


def test_declined_task_is_recreated_only_by_later_encounter(alerting_harness):
    alerting_harness.process_event(1, [], build_scored_contact(0))
    alerting_harness.update_task(status="rejected")
    alerting_harness.process_event(2, [], build_scored_contact(0, 0.9))
    assert alerting_harness.statuses == ["rejected"]
    alerting_harness.process_event(9, [], build_scored_contact(0), build_scored_contact(9))
    assert alerting_harness.statuses == ["rejected", "requested"]


def test_hospice_discharge_cancels_task_and_prevents_new_ones(alerting_harness):
    alerting_harness.process_event(0, [], build_scored_contact(0))
    hospice = build_stay(1, 4, disposition="hospice")
    alerting_harness.process_event(200, [hospice], build_scored_contact(200))
    assert [(task.status, task.reason) for task in alerting_harness.tasks] == [
        ("cancelled", CloseReason.HOSPICE)
    ]


def test_new_stay_keeps_task_open_and_death_cancels_both_pathways(alerting_harness):
    alerting_harness.process_event(0, [], build_scored_contact(0))
    admitted = build_stay(1, 4)
    alerting_harness.process_event(4, [admitted], build_scored_contact(0), build_scored_point(admitted))
    assert alerting_harness.statuses == ["requested", "requested"]
    alerting_harness.process_event(
        5, [admitted], build_scored_contact(0), build_scored_point(admitted), dead=True
    )
    assert [task.reason for task in alerting_harness.tasks] == [CloseReason.DIED] * 2


def test_backfill_creates_task_only_if_not_overdue(alerting_harness):
    backfill_fields = {"history": True}
    alerting_harness.process_event(10, [], build_scored_contact(0, point_fields=backfill_fields))
    assert alerting_harness.tasks == []
    alerting_harness.process_event(
        10,
        [],
        build_scored_contact(0, point_fields=backfill_fields),
        build_scored_contact(8, point_fields=backfill_fields),
    )
    assert alerting_harness.open_task.due == to_timestamp(15)


def test_high_risk_after_horizon_creates_new_task(alerting_harness):
    process_contacts(alerting_harness, [build_scored_contact(0), build_scored_contact(40)])
    assert [(task.status, task.due) for task in alerting_harness.tasks] == [
        ("failed", to_timestamp(7)),
        ("requested", to_timestamp(47)),
    ]
