"""Tests of HL7 v2 messages on `fhir.events`, through to Tasks and maintenance commands."""

from afterward.site_config.schema import Site
from afterward.state_store.chart_loader import load_chart
from afterward.timestamps import DAY
from tests.support.embedded_harness import NOW, open_embedded, read_feature_rows, read_tasks, send_resources
from tests.support.hl7v2_builders import build_adt, build_high_risk_stay, build_oru, build_pid
from tests.support.maintenance_helpers import run_command


def read_task_statuses(deployment):
    return [(task.patient, task.status) for task in read_tasks(deployment)]


def test_redelivered_discharge_does_not_undo_its_cancellation(tmp_path):
    messages = build_high_risk_stay()
    with open_embedded(tmp_path, *messages) as deployment:
        assert read_task_statuses(deployment) == [("GH-42", "requested")]
        send_resources(deployment, build_adt("A13", "03-15 12:00", f19="V42^^^GH^VN"), *messages)
        assert read_task_statuses(deployment) == [("GH-42", "cancelled")]


def test_rejected_message_is_resent_and_a_rebuild_keeps_the_task(tmp_path):
    local_result = build_oru("03-14 09:00", "125", collected="03-14 08:00").replace(b"+0000", b"")
    with open_embedded(tmp_path, *build_high_risk_stay(), local_result) as deployment:
        (original,) = read_tasks(deployment)
    assert "MSH-7 has no offset" in run_command(tmp_path, "rejected", "list")
    run_command(tmp_path, "rejected", "resend")
    site = Site(timezone="Europe/Oslo")
    for _ in range(2):
        with open_embedded(tmp_path, site=site) as deployment:
            assert read_feature_rows(deployment)["GH-42"]["sodium_last"] == 125
            assert [(task.id, task.status) for task in read_tasks(deployment)] == [(original.id, "requested")]
        run_command(tmp_path, "rebuild")


def test_erasure_removes_stored_and_rejected_messages_and_survives_a_rebuild(tmp_path):
    invalid = build_adt("A08", "03-15 13:00", pid=build_pid("zelda"), f44="invalid")
    messages = [*build_high_risk_stay("zelda"), *build_high_risk_stay(), invalid]
    data_directory, export = tmp_path / "data", tmp_path / "feed.hl7"
    with open_embedded(data_directory, *messages):
        pass
    run_command(data_directory, "erase", "GH-zelda", "--yes")
    assert [path.name for path in data_directory.glob("*.sqlite*") if b"zelda" in path.read_bytes()] == []
    export.write_bytes(b"\r".join(messages[:-1]))
    run_command(data_directory, "rebuild", export)
    with open_embedded(data_directory) as deployment:
        assert read_task_statuses(deployment) == [("GH-42", "requested")]


def test_results_and_uncoded_visits_expire_but_diagnoses_do_not(tmp_path):
    visit = build_adt("A04", "03-16 08:00", "PR1|1||3E04305^^I10P||20240316", f2="O")
    with open_embedded(tmp_path, *build_high_risk_stay(), build_oru("03-14 09:00", "125"), visit):
        pass
    later = NOW + 4000 * DAY
    with open_embedded(tmp_path, now=later) as deployment:
        chart = load_chart(deployment.store, deployment.site, lambda: later, "GH-42")
    assert ([encounter.resource for encounter in chart.visits.all], chart.results, chart.treatments) == (
        ["Encounter/GH-V42"],
        {},
        [],
    )
    assert chart.diagnoses.get_condition_groups(["Condition/Encounter/GH-V42/C787"], later)
