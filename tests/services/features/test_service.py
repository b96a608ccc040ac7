import random

import pytest

from afterward.bus.base import FEATURE_ROWS, FHIR_REJECTED, RISK_EVENTS, Message
from afterward.errors import TransientError, UserError
from afterward.runtime import metrics
from afterward.runtime.dead_letters import iter_pending_dead_letters
from afterward.state_store.chart_loader import load_chart
from afterward.timestamps import DAY
from afterward_features import service
from tests.support import fhir_builders, simulated_feed
from tests.support.embedded_harness import (
    NOW,
    build_high_risk_discharge,
    build_subject,
    open_embedded,
    read_feature_rows,
    read_tasks,
    send_resources,
)
from tests.support.final_state import read_database_state


def list_dead_letter_reasons(deployment):
    return [
        dead_letter.reason
        for dead_letter in iter_pending_dead_letters(
            deployment.bus, deployment.bus.get_end_offsets(FHIR_REJECTED)
        )
    ]


@pytest.mark.parametrize("seed", [1, 2])
def test_shuffled_feed_with_duplicates_matches_replay(tmp_path, seed):
    feed, rng = simulated_feed.simulate_documents(30, seed), random.Random(seed)
    sent = feed + rng.sample(feed, 200)
    rng.shuffle(sent)
    with open_embedded(tmp_path / "data", now=simulated_feed.NOW) as deployment:
        for start in range(0, len(sent), 300):
            send_resources(deployment, *sent[start : start + 300])
        expected = simulated_feed.replay_documents(feed, tmp_path)
        assert read_database_state(deployment.database, deployment.site, simulated_feed.NOW) == expected
    assert expected["Task"]


def test_timer_survives_restart_and_fires_on_idle_feed(tmp_path):
    with open_embedded(tmp_path, *build_high_risk_discharge()) as deployment:
        assert [task.status for task in read_tasks(deployment)] == ["requested"]
    with open_embedded(tmp_path, now=NOW + 31 * DAY) as deployment:
        assert [task.status for task in read_tasks(deployment)] == ["failed"]


def test_late_result_amends_open_row_and_post_discharge_result_publishes_nothing(tmp_path):
    with open_embedded(tmp_path, *build_high_risk_discharge()) as deployment:
        published = deployment.bus.get_end_offsets(FEATURE_ROWS)
        send_resources(deployment, fhir_builders.build_observation("after", 150, "03-16 08:00"))
        assert deployment.bus.get_end_offsets(FEATURE_ROWS) == published
        send_resources(deployment, fhir_builders.build_observation("late", 125, "03-14 08:00"))
        assert read_feature_rows(deployment)["p"]["sodium_last"] == 125
        send_resources(deployment, fhir_builders.build_deletion("Observation/late"))
        assert "sodium_last" not in read_feature_rows(deployment)["p"]


def test_a_moved_result_changes_the_rows_of_both_patients(tmp_path):
    with open_embedded(
        tmp_path,
        *build_high_risk_discharge("p"),
        *build_high_risk_discharge("q"),
        fhir_builders.build_observation("r", 125, "03-14 08:00"),
    ) as deployment:
        send_resources(
            deployment, fhir_builders.build_observation("r", 125, "03-14 08:00", **build_subject("q"))
        )
        assert {patient: row["sodium_count"] for patient, row in read_feature_rows(deployment).items()} == {
            "p": 0,
            "q": 1,
        }


def test_a_task_follows_a_merge_and_an_unmerge(tmp_path):
    link = [{"type": "replaced-by", "other": {"reference": "Patient/q"}}]
    with open_embedded(
        tmp_path, *build_high_risk_discharge(), fhir_builders.build_patient("q")
    ) as deployment:
        send_resources(deployment, fhir_builders.build_patient(link=link, meta={"versionId": "2"}))
        assert [task.patient for task in read_tasks(deployment) if task.is_open] == ["q"]
        assert load_chart(deployment.store, deployment.site, lambda: NOW, "p").patient == "q"
        send_resources(deployment, fhir_builders.build_patient(meta={"versionId": "3"}))
        assert [task.patient for task in read_tasks(deployment) if task.is_open] == ["p"]
        assert load_chart(deployment.store, deployment.site, lambda: NOW, "nobody") is None


def test_invalid_messages_are_dead_lettered_and_processing_continues(tmp_path):
    with open_embedded(tmp_path) as deployment:
        for topic in (FEATURE_ROWS, RISK_EVENTS):
            deployment.bus.publish(topic, [Message(b"p", b"{"), Message(b"p", b'{"format":1}')])
        send_resources(
            deployment,
            b"not json",
            b"",
            fhir_builders.build_bundle("batch", {"resource": 7}),
            *build_high_risk_discharge(),
        )
        assert (len(read_tasks(deployment)), len(list_dead_letter_reasons(deployment))) == (1, 7)


def test_exceeding_dead_letter_limit_halts_without_advancing_offset(tmp_path):
    with open_embedded(
        tmp_path, *[b"x"] * 3, fhir_builders.build_patient(), *[b"x"] * 3, dead_letter_limit=3
    ) as deployment:
        with pytest.raises(TransientError, match="over 3 messages in a row"):
            send_resources(deployment, b"x", *build_high_risk_discharge())
        assert (len(list_dead_letter_reasons(deployment)), deployment.store.get_offsets()) == (6, {0: 7})
    with open_embedded(tmp_path, dead_letter_limit=10) as deployment:
        assert len(read_tasks(deployment)) == 1


def test_failed_chart_blocks_no_other_and_is_retried(tmp_path, monkeypatch, capsys):
    process_linked_facts = service.process_linked_facts

    def fail_for_patient_p(linked_facts, site, claim):
        if "Patient/p" in linked_facts.keys:
            raise ValueError("Jane Doe")
        return process_linked_facts(linked_facts, site, claim)

    with monkeypatch.context() as patch:
        patch.setattr(service, "process_linked_facts", fail_for_patient_p)
        with open_embedded(
            tmp_path, *build_high_risk_discharge("p"), *build_high_risk_discharge("q")
        ) as deployment:
            assert [task.patient for task in read_tasks(deployment)] == ["q"]
    assert "Jane" not in "".join(capsys.readouterr())
    with open_embedded(tmp_path, now=NOW + DAY) as deployment:
        assert [task.patient for task in read_tasks(deployment)] == ["p", "q"]


def test_a_feed_of_unknown_diagnoses_raises_its_gauge(tmp_path):
    unknown = {"code": fhir_builders.build_concept("http://hospital.example/problems", "17")}
    with open_embedded(
        tmp_path,
        *(
            fhir_builders.build_condition(f"c{index}", "I50.9", "03-01 08:00") | unknown
            for index in range(60)
        ),
    ):
        (sample,) = metrics.DIAGNOSES_UNKNOWN.collect()[0].samples
        assert sample.value == 1


@pytest.mark.parametrize("topic", [FEATURE_ROWS, RISK_EVENTS])
def test_newer_event_format_raises_and_stays_on_its_topic(tmp_path, topic):
    with open_embedded(tmp_path) as deployment:
        deployment.bus.publish(topic, [Message(b"p", b'{"format":2,"shape":"unheard of"}')])
        with pytest.raises(UserError, match="event format 2"):
            deployment.drain()
        assert (list_dead_letter_reasons(deployment), deployment.bus.get_start_offsets(topic)) == ([], {0: 0})
