"""Tests `check` on the running system, the warning that a rebuild is due, and a rebuild while serving."""

import random
import tomllib
from collections import Counter
from contextlib import closing, contextmanager

import pytest
from starlette.testclient import TestClient

from afterward.bus.base import FHIR_EVENTS
from afterward.errors import TransientError, UserError
from afterward.fhir.parse_stats import ParseStats
from afterward.monitoring.mapping_template import TEMPLATE_END, TEMPLATE_START
from afterward.monitoring.parse_counts import MAX_KEY_COUNT, ParseCounts
from afterward.settings import URL_FILE
from afterward.site_config.fingerprint import compute_fingerprint, list_changed_settings
from afterward.site_config.loader import load_site
from afterward.site_config.schema import Site
from afterward.state_store.chart_loader import load_chart
from afterward_cli.wiring.embedded import acquire_directory_lock
from afterward_cli.wiring.server_state import save_server_state
from afterward_cli.wiring.services.worklist import build_worklist_app
from afterward_features import service
from afterward_features.topics import refresh_charts
from tests.support import fhir_builders
from tests.support.diagnostics_runner import run_doctor
from tests.support.embedded_harness import (
    build_high_risk_discharge,
    open_embedded,
    read_feature_rows,
    read_tasks,
    send_resources,
)
from tests.support.maintenance_helpers import run_command

LAB_MAPPING = '[codes.labs]\n"http://lab.example|NA" = "sodium"\n'
CLASS_MAPPING = '[codes.classes]\n"http://ehr.example|101" = "inpatient"\n'


def build_local_result(resource_id, code="NA"):
    concept = fhir_builders.build_concept("http://lab.example", code)
    return fhir_builders.build_observation(resource_id, 125, "03-14 08:00", code=concept)


def build_local_discharge(patient):
    *resources, encounter = build_high_risk_discharge(patient)
    return [*resources, encounter | {"class": {"system": "http://ehr.example", "code": "101"}}]


@contextmanager
def open_server(directory, *resources, site_text=""):
    """Yield a deployment in the state that `afterward serve --site` leaves, which tests step themselves."""
    site_path = directory / "site.toml"
    site_path.write_text(site_text)
    site = load_site(str(site_path))
    with open_embedded(directory, *resources, site=site) as deployment:
        deployment.site_name = str(site_path)
        save_server_state(directory, str(site_path), None, compute_fingerprint(site))
        (directory / URL_FILE).write_text("")
        yield deployment


def run_check(directory, *options):
    return " ".join(run_command(directory, "check", *options).split())


def test_check_lists_unmapped_codes_by_frequency_across_restarts(tmp_path):
    with open_server(tmp_path, build_local_result("a", "RARE"), build_local_result("b")):
        pass
    no_zone = fhir_builders.build_observation("r", 125, "2024-03-14T08:00:00")
    with open_server(tmp_path, *build_local_discharge("SECRET"), build_local_result("c"), no_zone):
        output = run_command(tmp_path, "check")
        assert "... and 1 more" in run_check(tmp_path, "--top", "1")
    expected_order = ["Read\n", "Warnings\n", "Rejected records: 1", "Unmapped class codes: 1", "# timezone"]
    expected_order += ['|101" = "?"  # 1 ×', '|NA" = "?"  # 2 ×', '|RARE" = "?"  # 1 ×']
    indexes = [output.index(text) for text in expected_order]
    assert indexes == sorted(indexes)
    assert "SECRET" not in output
    template = output.partition(TEMPLATE_START)[2].partition(TEMPLATE_END)[0]
    assert tomllib.loads(template) == {"codes": {"classes": {}, "labs": {}}}


def test_check_names_a_team_whose_facility_has_no_assessment(tmp_path):
    *resources, encounter = build_high_risk_discharge()
    encounter["serviceProvider"] = {"reference": "Organization/north"}
    teams = [
        f'[[pathways.transition.teams]]\nname = "{name}"\nfacilities = ["{name}"]\n'
        for name in ("north", "nort")
    ]
    with open_server(tmp_path, *resources, encounter, site_text="".join(teams)):
        output = run_check(tmp_path)
    assert 'team "nort" has `facilities` that match no assessment' in output
    assert 'team "north"' not in output


@pytest.mark.parametrize("arguments", [["--places"], ["--until", "2024-01-01"], ["export"]])
def test_check_rejects_options_of_the_other_mode(tmp_path, arguments):
    with pytest.raises(UserError, match="PATH"):
        run_command(tmp_path, "check", *arguments)


def test_a_rebuild_while_serving_applies_new_mappings_and_keeps_existing_tasks(tmp_path):
    feed = [*build_high_risk_discharge("p"), build_local_result("r"), *build_local_discharge("q")]
    with open_server(tmp_path, *feed, build_local_result("s", "OTHER")) as deployment:
        (task,) = read_tasks(deployment)
        assert "rebuild is due" not in run_check(tmp_path)

        (tmp_path / "site.toml").write_text(LAB_MAPPING + CLASS_MAPPING)
        output = run_check(tmp_path)
        assert "A rebuild is due: the site file's `codes` changed" in output
        assert "|NA" not in output
        assert "A rebuild is due" in run_doctor("--data", tmp_path)[1]

        run_command(tmp_path, "rebuild")
        with pytest.raises(TransientError, match="not yet read every event"):
            load_chart(deployment.store, deployment.site, deployment.settings.clock, "p")
        deployment.drain()
        assert load_chart(deployment.store, deployment.site, deployment.settings.clock, "q").stays
        kept_task, new_task = read_tasks(deployment)
        assert (kept_task, new_task.patient, new_task.status) == (task, "q", "requested")
        assert read_feature_rows(deployment)["p"]["sodium_last"] == 125
        output = run_check(tmp_path)
        assert "Resources: all 8," in output
        assert "Warnings None." in output
        assert '|OTHER" = "?" # 1 ×' in output
        assert "rebuild" not in run_doctor("--data", tmp_path)[1]


def test_the_page_shows_codes_as_text_and_says_when_a_rebuild_is_due_or_running(tmp_path):
    with (
        open_server(tmp_path, build_local_result("a", "<script>`x`</script>")) as deployment,
        TestClient(
            build_worklist_app(deployment, "token"), headers={"Authorization": "Bearer token"}
        ) as client,
    ):
        page = client.get("/check").text
        assert "|&lt;script&gt;`x`&lt;/script&gt;" in page
        assert "No warning." in page
        (tmp_path / "site.toml").write_text(LAB_MAPPING)
        assert "A rebuild is due" in client.get("/check").text
        deployment.store.begin_rebuild()
        assert "being rebuilt" in client.get("/check").text


def test_only_a_manager_of_every_facility_opens_the_page(worklist_harness):
    for role, expected_status in (("nurse", 403), ("north-manager", 403), ("head-nurse", 200)):
        client = worklist_harness.create_user_client(role)
        assert client.get("/check").status_code == expected_status
        assert ('href="/check"' in client.get("/").text) == (expected_status == 200)
    assert "viewed the feed check" in [entry.action for entry in worklist_harness.audit_entries]


def test_a_rebuild_stays_due_if_events_were_stored_under_both_settings(tmp_path):
    with open_server(tmp_path, build_local_result("a")):
        pass
    with open_server(tmp_path, site_text=LAB_MAPPING):
        assert "rebuild is due" in run_check(tmp_path)
    with open_server(tmp_path):
        assert "rebuild is due" not in run_check(tmp_path)
    with open_server(tmp_path, build_local_result("b"), site_text=LAB_MAPPING):
        assert "rebuild is due" in run_check(tmp_path)
    with open_server(tmp_path):
        assert "rebuild is due" in run_check(tmp_path)


def test_a_rebuild_is_refused_if_the_server_needs_a_restart_or_another_rebuild_runs(tmp_path):
    with open_server(tmp_path, *build_high_risk_discharge()) as deployment:
        (tmp_path / "other.toml").write_text(LAB_MAPPING)
        with pytest.raises(UserError, match=r"`codes`\. Restart"):
            run_command(tmp_path, "rebuild", "--site", tmp_path / "other.toml")
        with (
            closing(acquire_directory_lock(tmp_path, "rebuild-lock")),
            pytest.raises(UserError, match="Another"),
        ):
            run_command(tmp_path, "rebuild")
        (tmp_path / "site.toml").write_text('timezone = "Europe/Oslo"')
        with pytest.raises(UserError, match=r"`timezone`\. Restart"):
            run_command(tmp_path, "rebuild")
        assert deployment.store.get_offsets() == {0: 3}


def test_a_site_file_that_became_invalid_does_not_stop_the_server(tmp_path):
    with open_server(tmp_path, *build_high_risk_discharge()) as deployment:
        tasks = read_tasks(deployment)
        run_command(tmp_path, "rebuild")
        (tmp_path / "site.toml").write_text("[")
        deployment.drain()
        assert (deployment.store.get_offsets(), read_tasks(deployment)) == ({0: 3}, tasks)


def test_events_that_arrive_during_a_rebuild_create_their_tasks_afterwards(tmp_path):
    with open_server(tmp_path, *build_high_risk_discharge("p")) as deployment:
        deployment.store.begin_rebuild()
        with pytest.raises(TransientError, match="being rebuilt"):
            send_resources(deployment, *build_high_risk_discharge("q"))
        run_command(tmp_path, "rebuild")
        deployment.drain()
        assert [(task.patient, task.status) for task in read_tasks(deployment)] == [
            ("p", "requested"),
            ("q", "requested"),
        ]


def test_a_chart_that_was_read_during_a_rebuild_is_not_published(tmp_path, monkeypatch):
    """The topic is fully trimmed, so the offsets are the same before and after the rebuild."""
    feed = build_high_risk_discharge()
    export = fhir_builders.write_feed(tmp_path, *feed, build_local_result("r"))
    load_linked_facts = service.load_linked_facts

    def load_during_rebuild(store, keys):
        monkeypatch.undo()
        store.begin_rebuild()
        linked_facts = list(load_linked_facts(store, keys))
        run_command(tmp_path, "rebuild", export)
        return linked_facts

    with open_server(tmp_path, *feed) as deployment:
        tasks = read_tasks(deployment)
        deployment.bus.trim(FHIR_EVENTS, 1e11, 3)
        refresh_charts(deployment.store)
        published_count = deployment.bus.get_end_offsets(service.FEATURE_ROWS)[0]
        monkeypatch.setattr(service, "load_linked_facts", load_during_rebuild)
        deployment.drain()
        assert deployment.bus.get_end_offsets(service.FEATURE_ROWS)[0] == published_count + 1
        assert read_tasks(deployment) == tasks
        assert '|NA" = "?" # 1 ×' in run_check(tmp_path)


def test_the_fingerprint_covers_mapping_files_and_ignores_order_and_other_settings(tmp_path):
    def compute(text):
        (tmp_path / "site.toml").write_text(text)
        return compute_fingerprint(load_site(str(tmp_path / "site.toml")))

    assert compute("[pathways.transition]\nweekly_capacity = 5") == compute_fingerprint(Site()) == {}
    assert compute('[codes]\nignore = ["a", "b"]') == compute('[codes]\nignore = ["b", "a"]') != {}
    table_text = '[[codes.tables]]\nfile = "labs.csv"\nmaps = "labs"\nsystem = "http://lab.example"'
    (tmp_path / "labs.csv").write_text("code,to\nNA,sodium\n")
    assert compute(table_text) == compute(LAB_MAPPING)
    (tmp_path / "labs.csv").write_text("code,to\nNA,potassium\n")
    assert list_changed_settings(compute(table_text), compute(LAB_MAPPING)) == ["codes"]
    rule_text = '[hl7v2]\ncharset = "utf-8"\n[[encounters]]\nwhen = { class = ["X"] }\nkind = "other"'
    assert sorted(compute(rule_text)) == ["encounters", "hl7v2"]


def test_stored_counts_are_bounded_keep_frequent_codes_and_account_for_every_occurrence():
    generator, counts, expected = random.Random(1), ParseCounts(), Counter()
    for batch_index in range(60):
        stats = ParseStats()
        for _ in range(50):
            stats.count_unmapped("result", None, str(generator.random()))
        stats.unmapped["class", "system", "rare"] += batch_index == 0
        stats.unmapped["result", "system", "late"] += batch_index >= 30
        stats.unknown_units["sodium", "x" * 1000] += 1
        counts.add_batch(stats, [])
        expected += stats.unmapped
        assert max(map(len, counts.groups.values())) <= MAX_KEY_COUNT
    stored = counts.to_stats().unmapped
    assert stored.total() + counts.omitted_count == expected.total() + 60
    assert (stored["class", "system", "rare"], stored["result", "system", "late"] >= 25) == (1, True)
