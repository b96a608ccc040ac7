from itertools import permutations

import pytest

from afterward.policy.tasks import CloseReason
from tests.support.alerting_harness import build_scored_contact, build_scored_point, build_stay

DISCHARGED_STAY = build_stay()
EITHER_ORDER = pytest.mark.parametrize("order", [1, -1])


def get_task_patients_and_statuses(alerting_harness):
    return [(task.patient, task.status) for task in alerting_harness.tasks]


def test_open_task_moves_to_survivor_through_chained_merges(alerting_harness):
    alerting_harness.process_event(5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY), patient="a")
    before = alerting_harness.update_task(status="accepted", owner="ann")
    alerting_harness.process_event(
        6, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY), patient="b", merged=("a",)
    )
    alerting_harness.process_event(
        7, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY), patient="c", merged=("a", "b")
    )
    (task,) = alerting_harness.tasks
    assert (task.id, task.patient, task.name, task.owner) == (before.id, "c", "Name c", "ann")
    assert [(assessment.patient, assessment.status) for assessment in alerting_harness.assessments] == [
        ("c", "final")
    ]


def test_pre_merge_event_creates_no_task_for_merged_patient(alerting_harness):
    before = alerting_harness.build_event(
        5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY), patient="a"
    )
    alerting_harness.process_event(
        6, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY), patient="b", merged=("a",)
    )
    alerting_harness.handle(before)
    assert get_task_patients_and_statuses(alerting_harness) == [("b", "requested")]


def test_merge_keeps_the_task_with_user_activity(alerting_harness):
    alerting_harness.process_event(0, [], build_scored_contact(0), patient="b")
    alerting_harness.process_event(1, [], build_scored_contact(1), patient="a")
    alerting_harness.update_task(alerting_harness.tasks[1], owner="oak")
    alerting_harness.process_event(
        2, [], build_scored_contact(0), build_scored_contact(1), patient="b", merged=("a",)
    )
    assert [(task.reason, task.owner, task.is_open) for task in alerting_harness.tasks] == [
        (CloseReason.DUPLICATE, None, False),
        (None, "oak", True),
    ]


def test_merge_that_reveals_readmission_cancels_earlier_task(alerting_harness):
    later = build_stay(9, 12, "e2")
    alerting_harness.process_event(5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY), patient="b")
    alerting_harness.process_event(12, [later], build_scored_point(later), patient="a")
    alerting_harness.process_event(
        13,
        [DISCHARGED_STAY, later],
        build_scored_point(DISCHARGED_STAY),
        build_scored_point(later),
        patient="b",
        merged=("a",),
    )
    assert [(task.patient, task.reason) for task in alerting_harness.tasks] == [
        ("b", CloseReason.NEW_STAY),
        ("b", None),
    ]


def test_a_task_closed_before_a_merge_is_not_raised_for_the_survivor(alerting_harness):
    alerting_harness.process_event(5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY), patient="a")
    alerting_harness.update_task(status="completed")
    alerting_harness.process_event(
        6, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY), patient="b", merged=("a",)
    )
    assert get_task_patients_and_statuses(alerting_harness) == [("b", "completed")]


@EITHER_ORDER
@pytest.mark.parametrize("batched", [False, True])
def test_unmerge_reassigns_task_to_original_patient(alerting_harness, order, batched):
    alerting_harness.process_event(5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY), patient="a")
    alerting_harness.process_event(
        6, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY), patient="b", merged=("a",)
    )
    events = [
        alerting_harness.build_event(7, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY), patient="a"),
        alerting_harness.build_event(7, [], patient="b"),
    ][::order]
    for batch in [events] if batched else [[event] for event in events]:
        alerting_harness.handle(*batch)
    assert [(task.patient, task.name, task.status) for task in alerting_harness.tasks] == [
        ("a", "Name a", "requested")
    ]
    assert [(assessment.patient, assessment.status) for assessment in alerting_harness.assessments] == [
        ("a", "final")
    ]


def test_unmerge_reassigns_old_closed_records(alerting_harness):
    alerting_harness.process_event(0, [], build_scored_contact(0), patient="a")
    alerting_harness.process_event(300, [], patient="b", merged=("a",))
    alerting_harness.process_event(301, [], patient="b")
    assert (
        get_task_patients_and_statuses(alerting_harness),
        [assessment.patient for assessment in alerting_harness.assessments],
    ) == (
        [("a", "failed")],
        ["a"],
    )


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_moved_stay_is_assigned_to_new_patient_in_any_event_order(alerting_harness, order):
    events = [
        alerting_harness.build_event(5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY), patient="a"),
        alerting_harness.build_event(6, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY), patient="b"),
        alerting_harness.build_event(6, [], patient="a"),
    ]
    for index in order:
        alerting_harness.handle(events[index])
    assert (alerting_harness.open_task.patient, alerting_harness.open_task.name) == ("b", "Name b")
    assert [(assessment.patient, assessment.is_withdrawn) for assessment in alerting_harness.assessments] == [
        ("b", False)
    ]
