import pytest

from afterward.policy.tasks import CloseReason
from tests.support.alerting_harness import (
    HIGH,
    LOW,
    AlertingHarness,
    build_scored_point,
    build_stay,
    to_timestamp,
)

INPATIENT_STAY, DISCHARGED_STAY = build_stay(end=None), build_stay()


def test_a_risk_at_the_threshold_raises_outreach_due_in_48_hours(alerting_harness):
    threshold = 850 / (0.4 * 18_200)
    alerting_harness.process_event(
        5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY, threshold - 1e-9)
    )
    assert alerting_harness.tasks == []
    alerting_harness.process_event(5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY, threshold))
    task = alerting_harness.open_task
    assert (task.status, task.step, task.due, task.flag_ended) == (
        "requested",
        "outreach",
        to_timestamp(7),
        None,
    )
    assert task.assessment == alerting_harness.assessments[0].id


def test_several_programs_and_redeliveries_give_one_task(alerting_harness):
    event = alerting_harness.build_event(
        5,
        [DISCHARGED_STAY],
        build_scored_point(DISCHARGED_STAY, 0.3, "heart-failure"),
        build_scored_point(DISCHARGED_STAY, 0.5, "cancer-discharge"),
    )
    alerting_harness.handle(event, event)
    redelivery_changes = alerting_harness.handle(event)
    assert (redelivery_changes.tasks, redelivery_changes.assessments) == ([], [])
    assert [(task.program, task.version) for task in alerting_harness.tasks] == [("cancer-discharge", 1)]


def test_planning_cannot_expire_and_becomes_outreach_at_discharge(alerting_harness):
    alerting_harness.process_event(
        2, [INPATIENT_STAY], build_scored_point(INPATIENT_STAY, HIGH, "cancer-48h")
    )
    alerting_harness.process_event(
        200, [INPATIENT_STAY], build_scored_point(INPATIENT_STAY, HIGH, "cancer-48h")
    )
    planning = alerting_harness.update_task(status="on-hold", owner="ann", snoozed_until=to_timestamp(210))
    assert (planning.step, planning.expires) == ("planning", None)
    discharged_stay = build_stay(end=201)
    alerting_harness.process_event(
        201,
        [discharged_stay],
        build_scored_point(discharged_stay, HIGH, "cancer-48h"),
        build_scored_point(discharged_stay, HIGH, "cancer-discharge"),
    )
    (task,) = alerting_harness.tasks
    assert (task.id, task.step, task.due, task.owner) == (planning.id, "outreach", to_timestamp(203), "ann")
    assert (task.status, task.snoozed_until) == ("accepted", None)


@pytest.mark.parametrize(
    ("risks", "creates_task"),
    [
        ([(HIGH, "cancer-48h", {}), (LOW, "cancer-discharge", {})], False),
        ([(HIGH, "cancer-48h", {}), (LOW, "general-discharge", {})], False),
        ([(HIGH, "cancer-48h", {}), (LOW, "cancer-discharge", {"enough_data": False})], True),
        ([(HIGH, "cancer-48h", {}), (LOW, "cancer-discharge", {"may_alert": False})], True),
        ([(HIGH, "general-discharge", {}), (LOW, "heart-failure", {})], False),
        ([(HIGH, "general-discharge", {}), (LOW, "heart-failure", {"enough_data": False})], True),
        ([(HIGH, "general-discharge", {}), (LOW, "heart-failure", {"may_alert": False})], True),
        ([(HIGH, "cirrhosis-30d", {}), (LOW, "heart-failure", {})], True),
        ([(HIGH, "heart-failure", {"may_alert": False})], False),
    ],
)
def test_only_an_alerting_assessment_with_enough_data_supersedes(alerting_harness, risks, creates_task):
    alerting_harness.process_event(
        5,
        [DISCHARGED_STAY],
        *(
            build_scored_point(DISCHARGED_STAY, probability, program, **risk_fields)
            for probability, program, risk_fields in risks
        ),
    )
    assert len(alerting_harness.tasks) == creates_task


def test_finished_planning_is_not_repeated_and_does_not_block_outreach(alerting_harness):
    alerting_harness.process_event(
        2, [INPATIENT_STAY], build_scored_point(INPATIENT_STAY, HIGH, "cancer-48h")
    )
    alerting_harness.update_task(status="completed")
    alerting_harness.process_event(3, [INPATIENT_STAY], build_scored_point(INPATIENT_STAY, 0.9, "cancer-48h"))
    assert alerting_harness.statuses == ["completed"]
    alerting_harness.process_event(
        5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY, HIGH, "cancer-48h")
    )
    assert alerting_harness.open_task.step == "outreach"
    alerting_harness.update_task(status="rejected", reason="Followed elsewhere")
    alerting_harness.process_event(
        6,
        [DISCHARGED_STAY],
        build_scored_point(DISCHARGED_STAY, 0.9, "cancer-48h"),
        build_scored_point(DISCHARGED_STAY, 0.9, "heart-failure"),
    )
    assert alerting_harness.statuses == ["completed", "rejected"]
    assert all(task.flag_ended for task in alerting_harness.tasks)


def test_task_cancelled_by_rule_is_recreated(alerting_harness):
    alerting_harness.process_event(5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY))
    alerting_harness.process_event(6, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY, LOW))
    assert [(task.status, task.reason, task.flag_ended) for task in alerting_harness.tasks] == [
        ("cancelled", CloseReason.NOT_AT_RISK, to_timestamp(6))
    ]
    alerting_harness.process_event(7, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY))
    assert alerting_harness.statuses == ["cancelled", "requested"]


@pytest.mark.parametrize("user_change", [{"owner": "ann"}, {"status": "in-progress"}, {"attempts": 1}])
def test_rescoring_ends_only_the_flag_of_task_with_user_activity(alerting_harness, user_change):
    alerting_harness.process_event(5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY))
    alerting_harness.update_task(**user_change)
    alerting_harness.process_event(6, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY, LOW))
    assert (alerting_harness.open_task.flag_ended, alerting_harness.open_task.reason) == (
        to_timestamp(6),
        CloseReason.NOT_AT_RISK,
    )
    alerting_harness.process_event(7, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY))
    assert (
        alerting_harness.open_task.flag_ended,
        alerting_harness.open_task.reason,
        len(alerting_harness.tasks),
    ) == (None, None, 1)


@pytest.mark.parametrize("has_user_activity", [False, True])
@pytest.mark.parametrize(
    ("day", "stays", "dead", "status", "reason"),
    [
        (9, [DISCHARGED_STAY], True, "cancelled", CloseReason.DIED),
        (9, [DISCHARGED_STAY, build_stay(9, None, "e2")], False, "cancelled", CloseReason.NEW_STAY),
        (50, [DISCHARGED_STAY, build_stay(9, 10, "e2")], False, "cancelled", CloseReason.NEW_STAY),
        (50, [DISCHARGED_STAY, build_stay(49, None, "e2")], False, "failed", CloseReason.HORIZON),
        (35.5, [DISCHARGED_STAY], False, "failed", CloseReason.HORIZON),
        (6, [build_stay(disposition="hospice")], False, "cancelled", CloseReason.HOSPICE),
        (
            6,
            [build_stay(discharged=False, disposition="acute-transfer")],
            False,
            "cancelled",
            CloseReason.NO_DISCHARGE,
        ),
    ],
)
def test_closing_sets_reason_and_ends_flag(
    alerting_harness, has_user_activity, day, stays, dead, status, reason
):
    alerting_harness.process_event(5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY))
    if has_user_activity:
        alerting_harness.update_task(status="accepted", owner="ann")
    alerting_harness.process_event(day, stays, build_scored_point(DISCHARGED_STAY), dead=dead)
    assert [(task.status, task.reason, task.flag_ended) for task in alerting_harness.tasks] == [
        (status, reason, to_timestamp(day))
    ]


def test_owned_planning_task_expires_even_if_discharge_risk_is_low(alerting_harness):
    alerting_harness.process_event(
        2, [INPATIENT_STAY], build_scored_point(INPATIENT_STAY, HIGH, "cancer-48h")
    )
    alerting_harness.update_task(owner="ann")
    for day, status in ((5, "requested"), (35.4, "requested"), (35.5, "failed")):
        alerting_harness.process_event(
            day,
            [DISCHARGED_STAY],
            build_scored_point(DISCHARGED_STAY, HIGH, "cancer-48h"),
            build_scored_point(DISCHARGED_STAY, LOW, "cancer-discharge"),
        )
        assert alerting_harness.statuses == [status]


def test_an_undone_discharge_returns_the_task_to_planning(alerting_harness):
    alerting_harness.process_event(
        5,
        [DISCHARGED_STAY],
        build_scored_point(DISCHARGED_STAY, HIGH, "cancer-48h"),
        build_scored_point(DISCHARGED_STAY),
    )
    alerting_harness.process_event(
        5.1, [INPATIENT_STAY], build_scored_point(INPATIENT_STAY, HIGH, "cancer-48h")
    )
    assert [(task.step, task.expires) for task in alerting_harness.tasks] == [("planning", None)]
    assert [assessment.status for assessment in alerting_harness.assessments] == ["final", "entered-in-error"]


def test_next_stay_gets_new_task(alerting_harness):
    alerting_harness.process_event(5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY))
    second = build_stay(9, 12, "e2")
    alerting_harness.process_event(
        12, [DISCHARGED_STAY, second], build_scored_point(DISCHARGED_STAY), build_scored_point(second)
    )
    assert [(task.encounter, task.status) for task in alerting_harness.tasks] == [
        ("e1", "cancelled"),
        ("e2", "requested"),
    ]


@pytest.mark.parametrize(
    ("change", "status"), [({"owner": "ann"}, "requested"), ({"status": "completed"}, "completed")]
)
def test_a_stay_that_gains_an_earlier_part_keeps_its_task(alerting_harness, change, status):
    alerting_harness.process_event(5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY))
    alerting_harness.update_task(**change)
    longer = build_stay(-3, 5, "e0")
    alerting_harness.process_event(6, [longer], build_scored_point(longer))
    assert alerting_harness.statuses == [status]


def test_outreach_goes_to_the_facility_that_took_the_patient(alerting_harness):
    stay = build_stay(disposition="nursing-facility", destination="Elm House")
    alerting_harness.process_event(5, [stay], build_scored_point(stay))
    assert alerting_harness.open_task.destination == "Elm House"


@pytest.mark.parametrize(
    ("day", "is_backfill", "creates_task"),
    [(20, False, True), (36, False, False), (6, True, True), (7.1, True, False)],
)
def test_late_data_creates_task_within_horizon_and_backfill_only_until_due(
    alerting_harness, day, is_backfill, creates_task
):
    alerting_harness.process_event(
        day, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY, point_fields={"history": is_backfill})
    )
    assert len(alerting_harness.tasks) == creates_task


def test_repeated_backfill_keeps_overdue_task_open(alerting_harness):
    alerting_harness.process_event(5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY))
    alerting_harness.process_event(
        10, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY, point_fields={"history": True})
    )
    assert alerting_harness.statuses == ["requested"]


def test_event_delayed_past_horizon_creates_no_task(alerting_harness):
    alerting_harness.now = to_timestamp(40)
    alerting_harness.process_event(5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY))
    assert (alerting_harness.tasks, len(alerting_harness.assessments)) == ([], 1)


def test_paused_pathway_creates_no_task_but_updates_open_ones(alerting_harness, database):
    alerting_harness.process_event(5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY))
    paused, other_stay = (
        AlertingHarness(database, pathways={"transition": {"paused": True}}),
        build_stay(encounter="e9"),
    )
    paused.process_event(6, [other_stay], build_scored_point(other_stay), patient="p2")
    paused.process_event(6, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY, 0.5))
    assert (
        [(task.patient, task.risk) for task in alerting_harness.tasks],
        len(alerting_harness.assessments),
    ) == (
        [("p1", 0.5)],
        2,
    )


def test_tasks_are_routed_by_facility_and_reassignment_persists(database):
    alerting_harness = AlertingHarness(
        database, pathways={"transition": {"teams": [{"name": "North", "facilities": ["north"]}]}}
    )
    alerting_harness.process_event(5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY))
    alerting_harness.process_event(
        5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY, point_fields={"facility": "north"})
    )
    assert alerting_harness.open_task.team == "North"
    alerting_harness.update_task(team="Care transitions")
    alerting_harness.process_event(
        6, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY, 0.6, point_fields={"facility": "north"})
    )
    assert alerting_harness.open_task.team == "Care transitions"
