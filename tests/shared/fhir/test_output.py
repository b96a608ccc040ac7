import json

import pytest

from afterward.fhir.output.alerts import build_flag_resource, build_task_resource
from afterward.fhir.output.assessments import build_assessment_resource
from tests.support.alerting_harness import (
    LOW,
    AlertingHarness,
    build_scored_contact,
    build_scored_point,
    build_stay,
)
from tests.support.output_fixtures import REASONS, build_all_output_resources

DISCHARGED_STAY = build_stay()


def iter_leaves(value):
    """Yield every scalar and every empty container nested in the JSON `value`."""
    if value and isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from iter_leaves(child)
    else:
        yield value


def test_resources_have_no_null_empty_element_or_control_character(alerting_harness):
    for leaf in iter_leaves(json.loads(json.dumps(build_all_output_resources(alerting_harness)))):
        assert isinstance(leaf, int | float) or (leaf and leaf.isprintable() and leaf == leaf.strip())


def test_task_flag_and_assessment_reference_each_other_and_the_patient(alerting_harness):
    alerting_harness.process_event(
        5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY, 0.23, reasons=REASONS, usual_rate=0.14)
    )
    task, flag = (
        build_task_resource(alerting_harness.open_task),
        build_flag_resource(alerting_harness.open_task),
    )
    risk = build_assessment_resource(alerting_harness.assessments[0], alerting_harness.site)
    assert (
        task["for"]["reference"]
        == flag["subject"]["reference"]
        == risk["subject"]["reference"]
        == "Patient/p1"
    )
    assert task["focus"] == {"reference": f"RiskAssessment/{risk['id']}"}
    assert task["restriction"]["period"]["end"] == "2024-03-11T12:00:00Z"
    (prediction,) = risk["prediction"]
    assert prediction["whenPeriod"] == {"start": "2024-03-09T12:00:00Z", "end": "2024-04-08T23:59:59Z"}
    assert "23%. The usual rate is 14%. Lowest sodium: 128 mmol/L (raises" in prediction["rationale"]
    assert "security" not in task["meta"]


@pytest.mark.parametrize(("scale", "expected"), [({}, 23), ({"probability_scale": "fraction"}, 0.23)])
def test_probability_scale_defaults_to_percent(database, scale, expected):
    alerting_harness = AlertingHarness(database, pathways=scale)
    alerting_harness.process_event(5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY, 0.23))
    assert (
        build_assessment_resource(alerting_harness.assessments[0], alerting_harness.site)["prediction"][0][
            "probabilityDecimal"
        ]
        == expected
    )


def test_insufficient_data_is_not_reported_as_low_risk(alerting_harness):
    alerting_harness.process_event(
        5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY, LOW, enough_data=False)
    )
    (prediction,) = build_assessment_resource(alerting_harness.assessments[0], alerting_harness.site)[
        "prediction"
    ]
    assert prediction["qualitativeRisk"] == {"text": "Too little data"}
    assert "5%" not in prediction["rationale"]


def test_conversation_is_owned_by_the_oncologist_and_labeled_nopat(alerting_harness):
    alerting_harness.process_event(
        0, [], build_scored_contact(0, point_fields={"clinician": "Practitioner/7"}), simulated=True
    )
    task = build_task_resource(alerting_harness.open_task)
    assert task["owner"] == {"reference": "Practitioner/7"}
    for resource in (
        task,
        build_flag_resource(alerting_harness.open_task),
        build_assessment_resource(alerting_harness.assessments[0], alerting_harness.site),
    ):
        assert [label["code"] for label in resource["meta"]["security"]] == ["NOPAT", "HTEST"]
