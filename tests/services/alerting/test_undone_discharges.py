"""Discharges that are undone or corrected, from FHIR resources to the database."""

import pytest

from afterward.snapshots.builder import build_snapshot
from afterward.timestamps import DAY
from tests.support.alerting_harness import HIGH, LOW, build_scored_point, build_stay, to_timestamp
from tests.support.fhir_builders import ParsedFeed, build_encounter, build_meta, build_patient, parse_time

INPATIENT_STAY, DISCHARGED_STAY = build_stay(end=None), build_stay()
UNDONE = "The discharge was undone: the patient is still in hospital."


@pytest.mark.parametrize("end", [5.05, 8])
def test_discharge_after_an_undone_one_gets_a_new_task_once(alerting_harness, end):
    alerting_harness.process_event(5.2, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY))
    alerting_harness.update_task(status="completed")
    final_stay = build_stay(end=end, undone_discharges=(to_timestamp(5),))
    alerting_harness.process_event(8, [final_stay], build_scored_point(final_stay))
    assert alerting_harness.open_task.due == to_timestamp(end + 2)
    alerting_harness.update_task(status="completed")
    alerting_harness.process_event(9, [final_stay], build_scored_point(final_stay))
    assert alerting_harness.statuses == ["completed", "completed"]


@pytest.mark.parametrize(
    ("closed_day", "end", "task_count"), [(5.1, 8, 2), (5.1, 5.4, 1), (7, 6, 1), (7, 4, 1)]
)
def test_corrected_end_raises_a_new_task_only_if_the_call_was_days_too_early(
    alerting_harness, closed_day, end, task_count
):
    alerting_harness.process_event(closed_day, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY))
    alerting_harness.update_task(status="completed")
    corrected = build_stay(end=end)
    alerting_harness.process_event(8, [corrected], build_scored_point(corrected))
    assert len(alerting_harness.tasks) == task_count


def test_untouched_task_is_cancelled_with_the_reason(alerting_harness):
    alerting_harness.process_event(5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY))
    alerting_harness.process_event(6.25, [INPATIENT_STAY])
    assert [(task.status, task.reason) for task in alerting_harness.tasks] == [("cancelled", UNDONE)]


@pytest.mark.parametrize("risk", [LOW, HIGH])
def test_task_that_returns_to_planning_is_due_a_day_after_the_reversal(alerting_harness, risk):
    alerting_harness.process_event(5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY))
    alerting_harness.update_task(owner="ann")
    for day in (6.25, 6.5):
        alerting_harness.process_event(
            day, [INPATIENT_STAY], build_scored_point(INPATIENT_STAY, risk, "cancer-48h")
        )
        task = alerting_harness.open_task
        assert (task.step, task.reason, task.due) == ("planning", UNDONE, to_timestamp(6.25) + DAY)
        assert (task.flag_ended is None) == (risk == HIGH)
    final_stay = build_stay(end=8)
    alerting_harness.process_event(8, [final_stay], build_scored_point(final_stay, risk))
    assert (alerting_harness.open_task.step, alerting_harness.open_task.due) == ("outreach", to_timestamp(10))
    assert alerting_harness.open_task.reason != UNDONE


def test_planning_task_raised_after_the_reversal_is_not_overdue(alerting_harness):
    reopened = build_stay(end=None, undone_discharges=(to_timestamp(5),))
    alerting_harness.process_event(6, [reopened], build_scored_point(reopened, HIGH, "cancer-48h"))
    assert alerting_harness.open_task.due == to_timestamp(7)


@pytest.mark.parametrize(
    ("ends", "expected"),
    [
        (["03-15 12:00", None, "03-15 14:00"], ["03-15 12:00"]),
        ([None, "03-15 12:00", "03-15 14:00"], []),
    ],
)
def test_snapshot_lists_the_discharges_that_a_later_version_undid(ends, expected):
    versions = [
        build_encounter("e", "03-10 12:00", end, meta=build_meta(f"03-15 2{index}:00"))
        for index, end in enumerate(ends)
    ]
    feed = ParsedFeed(build_patient(), *reversed(versions), until="03-16 12:00")
    [state] = build_snapshot(feed.charts[0], feed.until).snapshot.stays
    assert state.undone_discharges == tuple(map(parse_time, expected))


def test_return_within_six_hours_undoes_the_discharge():
    visits = (
        build_encounter("e", "03-10 12:00", "03-15 12:00"),
        build_encounter("back", "03-15 14:00", "03-15 20:00"),
    )
    feed = ParsedFeed(build_patient(), *visits, until="03-16 12:00")
    [state] = build_snapshot(feed.charts[0], feed.until).snapshot.stays
    assert state.undone_discharges == (parse_time("03-15 12:00"),)
