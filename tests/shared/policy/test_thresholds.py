import pytest
from pydantic import ValidationError

from afterward.site_config.schema import Site
from tests.support.alerting_harness import AlertingHarness, build_scored_point, build_stay


def discharge_patients(alerting_harness, day, risks, **point_fields):
    """Discharge one patient per risk on `day`, and return the sorted risks that created a task."""
    stays = [build_stay(day - 2, day, f"e{day}-{risk}") for risk in risks]
    pairs = zip(stays, risks, strict=True)
    alerting_harness.handle(
        *(
            alerting_harness.build_event(
                day, [stay], build_scored_point(stay, risk, point_fields=point_fields), patient=stay.encounter
            )
            for stay, risk in pairs
        )
    )
    return sorted(task.risk for task in alerting_harness.tasks if task.step_started == stays[0].end)


def test_the_default_thresholds_are_the_break_even_risks():
    pathways = Site().pathways
    assert (round(pathways.transition.break_even, 3), pathways.conversation.break_even) == (0.117, 0.2)


def test_capacity_threshold_uses_earlier_weeks_and_applies_to_one_team(database):
    north = {"name": "North", "facilities": ["north"], "weekly_capacity": 2}
    alerting_harness = AlertingHarness(database, pathways={"transition": {"teams": [north]}})
    assert discharge_patients(alerting_harness, 0, [0.2, 0.3, 0.4, 0.5], facility="north") == [
        0.2,
        0.3,
        0.4,
        0.5,
    ]
    assert discharge_patients(alerting_harness, 8, [0.39, 0.4, 0.7, 0.8], facility="north") == [0.4, 0.7, 0.8]
    assert discharge_patients(alerting_harness, 9, [0.12]) == [0.12]


@pytest.mark.parametrize(("threshold", "expected_risks"), [(0.3, [0.3]), (0.01, [0.2, 0.3])])
def test_a_fixed_threshold_never_goes_below_the_break_even_risk(database, threshold, expected_risks):
    alerting_harness = AlertingHarness(
        database, pathways={"transition": {"weekly_capacity": 5, "threshold": threshold}}
    )
    assert discharge_patients(alerting_harness, 0, [0.1, 0.2, 0.3]) == expected_risks


@pytest.mark.parametrize(
    ("pathways", "expected_message"),
    [
        ({"transition": {"live": True}}, "own figures"),
        ({"transition": {"live": True, "intervention_cost": 500}}, "own figures"),
        ({"conversation": {"live": True}}, "harm_ratio"),
        ({"conversation": {"intervention_cost": 5}}, "unknown key"),
        ({"transition": {"intervention_cost": 9000}}, "never pays"),
        ({"transition": {"threshold": 0.3}}, "weekly_capacity"),
        ({"transition": {"teams": [{"name": "A", "programs": ["heart-failur"]}]}}, "'heart-failure'"),
    ],
)
def test_invalid_pathway_settings_are_rejected_with_the_cause(pathways, expected_message):
    with pytest.raises(ValidationError, match=expected_message):
        Site.model_validate({"pathways": pathways})
