from tests.support.alerting_harness import (
    HIGH,
    LOW,
    build_scored_contact,
    build_scored_point,
    build_stay,
    to_timestamp,
)

DISCHARGED_STAY = build_stay()


def get_assessment_states(alerting_harness):
    return [
        (assessment.status, assessment.probability, assessment.version)
        for assessment in alerting_harness.assessments
    ]


def test_assessment_is_amended_withdrawn_and_restored(alerting_harness):
    alerting_harness.process_event(5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY, LOW))
    assert get_assessment_states(alerting_harness) == [("final", LOW, 1)]
    alerting_harness.process_event(6, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY, HIGH))
    assert get_assessment_states(alerting_harness) == [("amended", HIGH, 2)]
    alerting_harness.process_event(7, [])
    assert get_assessment_states(alerting_harness) == [("entered-in-error", HIGH, 3)]
    alerting_harness.process_event(8, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY, HIGH))
    assert get_assessment_states(alerting_harness) == [("amended", HIGH, 4)]


def test_a_stale_event_changes_nothing(alerting_harness):
    older, newer = (
        alerting_harness.build_event(5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY, HIGH)),
        alerting_harness.build_event(5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY, LOW)),
    )
    alerting_harness.handle(newer)
    alerting_harness.handle(older)
    assert (get_assessment_states(alerting_harness), alerting_harness.tasks) == ([("final", LOW, 1)], [])


def test_label_is_set_after_horizon_and_retained(alerting_harness):
    pairs = (
        build_scored_point(DISCHARGED_STAY),
        build_scored_point(DISCHARGED_STAY, LOW, model="v2", may_alert=False),
    )
    alerting_harness.process_event(5, [DISCHARGED_STAY], *pairs)
    for day, label in ((36, 0), (50, 1), (400, 1)):
        alerting_harness.process_event(day, [DISCHARGED_STAY], pairs[0], label=label)
        both = alerting_harness.assessments + alerting_harness.silent_assessments
        assert [
            (assessment.matured, assessment.label, assessment.status, assessment.version)
            for assessment in both
        ] == [(True, label, "final", 1)] * 2


def test_shadow_assessment_is_stored_separately_until_promotion(alerting_harness):
    alerting_harness.process_event(
        5,
        [DISCHARGED_STAY],
        build_scored_point(DISCHARGED_STAY, LOW),
        build_scored_point(DISCHARGED_STAY, HIGH, model="v2", may_alert=False),
    )
    assert ([assessment.model for assessment in alerting_harness.assessments], alerting_harness.tasks) == (
        ["v1"],
        [],
    )
    assert [assessment.model for assessment in alerting_harness.silent_assessments] == ["v2"]
    alerting_harness.process_event(
        6, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY, HIGH, model="v2")
    )
    assert [(assessment.model, assessment.status) for assessment in alerting_harness.assessments] == [
        ("v2", "amended")
    ]
    assert alerting_harness.statuses == ["requested"]


def test_disabling_program_keeps_its_task(alerting_harness):
    alerting_harness.process_event(5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY))
    alerting_harness.process_event(6, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY, None))
    assert (get_assessment_states(alerting_harness), alerting_harness.statuses) == (
        [("final", HIGH, 1)],
        ["requested"],
    )


def test_alert_of_simulated_model_is_withdrawn_for_real_patient(alerting_harness):
    alerting_harness.process_event(5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY), simulated=True)
    alerting_harness.process_event(6, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY, may_alert=False))
    assert (
        [assessment.status for assessment in alerting_harness.assessments],
        alerting_harness.statuses,
    ) == (
        ["entered-in-error"],
        ["cancelled"],
    )


def test_earlier_risks_include_late_arriving_encounter(alerting_harness):
    alerting_harness.process_event(0, [], build_scored_contact(0, 0.1))
    alerting_harness.process_event(50, [], build_scored_contact(0, 0.1), build_scored_contact(50, 0.3))
    alerting_harness.process_event(
        51,
        [],
        build_scored_contact(0, 0.1),
        build_scored_contact(40, 0.2),
        build_scored_contact(45, 0.01, enough_data=False),
        build_scored_contact(50, 0.3),
    )
    latest = alerting_harness.assessments[-1]
    assert (latest.earlier, latest.status) == (((to_timestamp(0), 0.1), (to_timestamp(40), 0.2)), "final")
