"""`afterward explain`, on files and on a running system."""

import random
from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from sqlalchemy import select
from typer.testing import CliRunner

from afterward.database.worklist_tables import audit
from afterward.errors import UserError
from afterward.events import Risk, RiskEvent
from afterward.explain.builder import build_explanation
from afterward.explain.model import Rule
from afterward.policy.thresholds import Thresholds
from afterward.site_config.schema import Site
from afterward_alerting.replay import replay_chart
from afterward_cli.explanations import explain_from_deployment, explain_from_files
from afterward_cli.main import app
from tests.support.embedded_harness import open_embedded
from tests.support.explain_feed import FEED, build_case
from tests.support.fhir_builders import (
    ParsedFeed,
    build_bundle,
    build_condition,
    build_encounter,
    build_oncology_encounter,
    build_patient,
    build_record_number,
    write_feed,
)

CAUSES = {
    "class": ["Unmapped class.", '"urn:test:local|ACUTE-7"', "[codes.classes]"],
    "observation": ["Observation stay.", "observation_is_stay = true"],
    "unborn": ["general-discharge: No birth date.", "Patient.birthDate"],
    "open": ["end time with status in-progress", "2024-03-15 12:00"],
    "startless": ["No start. Encounter/startless-e", "period.start"],
    "future": ["end time in the future", "2099-03-15 12:00", "dates_shifted"],
    "child": ["general-discharge: Not an adult."],
    "hospice": ["general-discharge: Hospice."],
    "transfer": ["No discharge. The stay ended in an acute transfer"],
    "raised": [
        "general-discharge: Task raised.",
        "heart-failure: Not in the cohort.",
        "cancer-discharge: No model.",
    ],
    "low": [
        "general-discharge: Below the threshold.",
        "intervention_cost",
        "Encounter/low-2 (2024-03-14 23:00 to 2024-03-15 08:00) continues it",
        '"urn:test:local|DX-9" is not mapped.\n',
        '"urn:test:local|LAB-3"',
        '"furlong"',
        "Observation.status is not one of R4's codes",
    ],
}


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    with open_embedded(tmp_path_factory.mktemp("data"), *FEED) as opened:
        yield opened


def explain_file(query, path, **site):
    return explain_from_files(query, [path], Site.model_validate(site), None, None, include_all=False)


@pytest.mark.parametrize("patient", CAUSES)
def test_each_cause_is_named_from_files_and_from_the_running_system(patient, deployment, tmp_path):
    from_file = explain_file(f"n-{patient}", write_feed(tmp_path, *FEED))
    from_deployment = explain_from_deployment(f"n-{patient}", deployment, 1000, include_all=False)
    for text in (from_file, from_deployment):
        assert [expected for expected in CAUSES[patient] if expected not in text] == [], text
        assert ("Task raised" in text) == (patient == "raised")
        assert "LAB-4" not in text


def test_the_named_settings_change_the_outcome(tmp_path):
    path = write_feed(tmp_path, *FEED)
    assert "Task raised" in explain_file("observation", path, observation_is_stay=True)
    assert "Task raised" in explain_file(
        "class", path, codes={"classes": {"urn:test:local|ACUTE-7": "inpatient"}}
    )
    assert "Task raised" in explain_file("low", path, pathways={"transition": {"intervention_cost": 1}})
    assert "Pathway paused" in explain_file("raised", path, pathways={"transition": {"paused": True}})


def test_the_running_system_audits_the_command_and_reports_a_partial_scan(deployment):
    text = explain_from_deployment("low", deployment, 1, include_all=False)
    assert "DX-9" in text
    assert "LAB-3" not in text
    assert "Only the newest 1 messages" in text
    with deployment.database.read() as connection:
        last_entry = connection.execute(select(audit).order_by(audit.c.id.desc())).first()
    assert (last_entry.action, last_entry.patient) == ("viewed the explanation", "low")


def test_a_bundle_of_several_patients_yields_only_this_patients_codes(tmp_path):
    bundle = build_bundle("collection", *({"resource": resource} for resource in FEED))
    text = explain_file("low", write_feed(tmp_path, bundle))
    assert "LAB-3" in text
    assert "LAB-4" not in text
    assert "ACUTE-7" not in text


def test_people_who_share_a_record_number_are_explained_separately(tmp_path):
    identifier = [build_record_number("77")]
    path = write_feed(
        tmp_path,
        build_patient("a", identifier=identifier),
        build_patient("b", "1960-01-01", identifier=identifier),
    )
    text = explain_file("77", path)
    assert text.startswith("2 different patients")
    assert "Patient a, record number 77" in text
    assert "Patient b, record number 77" in text


def test_a_patient_whose_records_were_all_rejected_gets_the_reasons(tmp_path):
    path = write_feed(tmp_path, build_patient("other"), build_encounter("e", "2024-03-01T08:00:00"))
    assert "line 2: Encounter.period.start" in explain_file("p", path)
    with pytest.raises(UserError, match="No patient has that id or record number"):
        explain_file("nobody", path)


def test_the_command_prints_no_control_character_from_the_feed(tmp_path):
    path = write_feed(tmp_path, *build_case("p", **{"class": {"code": "A\x1b[2J\nB"}}))
    result = CliRunner().invoke(app, ["explain", "Patient/p", str(path)], color=True)
    assert result.exit_code == 0
    assert "A [2J B" in result.output
    assert "\x1b" not in result.output


def build_adt(event, patient_class="I", born="19500601", start="202403010800", end=""):
    """Return an HL7 v2 ADT message of the patient with record number 4711."""
    visit = {2: patient_class, 19: "V1^^^HOSP", 44: start, 45: end}
    segments = [
        f"MSH|^~\\&|ADT|HOSP|||202403151200||ADT^{event}|1|P|2.5",
        f"PID|1||4711^^^HOSP^MR||Doe^Jane||{born}|F",
        "PV1|" + "|".join(visit.get(number, "") for number in range(1, 46)),
        "DG1|1||C78.7^^I10",
        "DG1|2||DX-9^^LOCAL",
    ]
    return "\r".join(segments) + "\r"


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (build_adt("A03", end="202403151100"), "Task raised"),
        (build_adt("A03", end="202403151100"), 'DX-9" is not mapped.\n'),
        (build_adt("A03", "ZZ", end="202403151100"), '|ZZ" is not mapped, so it forms no stay'),
        (build_adt("A03", born="", end="202403151100"), "general-discharge: No birth date"),
        (build_adt("A03", start="", end="202403151100"), "No start. Encounter/HOSP-V1"),
        (build_adt("A03", end="209903151100"), "end time in the future"),
        (build_adt("A01", end="202403201100"), "end time with status in-progress"),
        (build_adt("A05"), "Encounter/HOSP-V1 is only planned"),
        (build_adt("A01") + build_adt("A03", end="tomorrow"), "PV1-45"),
    ],
    ids=lambda value: "" if value.startswith("MSH") else value,
)
def test_causes_are_named_for_hl7v2(message, expected, tmp_path):
    path = tmp_path / "feed.hl7"
    path.write_text(message, encoding="utf-8", newline="")
    text = explain_file("4711", path, timezone="UTC")
    assert text.startswith("Patient HOSP-4711, record number 4711")
    assert expected in text


def build_random_history(generator):
    """Return a patient with cancer and heart failure, and random stays and oncology encounters."""
    resources = [
        build_patient(**({"deceasedDateTime": "2024-03-27"} if generator.random() < 0.15 else {})),
        build_condition("cancer", "C78.7", "01-01 08:00"),
        build_condition("heart", "I50.9", f"03-{generator.randint(1, 28):02} 08:00"),
    ]
    for index in range(generator.randint(1, 3)):
        day = generator.randint(1, 22)
        end = generator.choice([None, *(f"03-{day + days:02} 12:00" for days in (0, 3, 5))])
        disposition = generator.choice(["home", "home", "home", "hosp", "other-hcf"]) if end else None
        resources.append(build_encounter(f"e{index}", f"03-{day:02} 08:00", end, left=disposition))
        resources.append(build_oncology_encounter(f"c{index}", f"03-{generator.randint(1, 28):02} 09:00"))
    return resources


def score_by_hash(snapshots):
    """Return risk events in which each program and encounter has a fixed pseudo-random risk."""
    template = Risk(program="", encounter="", model="v1", probability=0)
    return [
        RiskEvent(
            snapshot=snapshot,
            risks=tuple(
                replace(
                    template,
                    program=point.program,
                    encounter=point.encounter,
                    probability=random.Random(f"{point.program}{point.as_of}").choice([0.05, 0.3, 0.4]),
                )
                for point in snapshot.moments
            ),
        )
        for snapshot in snapshots
    ]


def test_every_assessment_and_open_task_of_a_replay_is_explained():
    scorer = SimpleNamespace(score=score_by_hash, list_disabled_programs=list)
    generator, rules = random.Random(1), set()
    for _ in range(25):
        until = generator.choice(["03-29 00:00", "05-15 00:00"])
        (chart,) = ParsedFeed(*build_random_history(generator), until=until).charts
        records = replay_chart(chart, scorer, Thresholds(chart.site))
        explanation = build_explanation(chart, [], records, lambda *_: "serving", include_all=True)
        decisions = [decision for episode in explanation.episodes for decision in episode.decisions]
        assert {decision.assessment.id for decision in decisions if decision.assessment} == {
            assessment.id for assessment in records.assessments if not assessment.is_withdrawn
        }
        assert {
            decision.assessment.id for decision in decisions if decision.finding.rule is Rule.TASK_OPEN
        } == {task.assessment for task in records.tasks if task.is_open}
        rules.update(decision.finding.rule for decision in decisions)
    assert Rule.PENDING not in rules
    assert rules >= {Rule.SUPERSEDED, Rule.HOSPICE, Rule.COVERED, Rule.TASK_CLOSED, Rule.STAY_TOO_SHORT}
