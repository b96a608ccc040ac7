import json
import re

import pytest
from typer.testing import CliRunner

from afterward.batch.export_reader import read_export
from afterward.errors import UserError
from afterward.site_config.schema import Site
from afterward_alerting.replay import replay_export
from afterward_cli.main import app
from afterward_scoring.handler import ScoringHandler
from afterward_simulator.event_stream import iter_events

UNTIL = "2025-01-01T00:00:00Z"


@pytest.fixture(scope="module")
def feed(tmp_path_factory):
    path = tmp_path_factory.mktemp("feed") / "feed.ndjson"
    path.write_bytes(b"\n".join([b"{not json", *(line for _, line in iter_events(130, 1, days=100))]))
    return path


def run_command(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--until", UNTIL], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def read_ndjson(directory, name):
    return [json.loads(line) for line in (directory / f"{name}.ndjson").read_bytes().splitlines()]


def test_replay_writes_final_state_and_prints_assumptions(feed, tmp_path):
    output = run_command("replay", feed, "--out", tmp_path)
    assert UNTIL in output
    assert re.search("Disabled because they have no model.*heart-failure", output)
    tasks, flags, risks = (read_ndjson(tmp_path, name) for name in ("Task", "Flag", "RiskAssessment"))
    assert {task["status"] for task in tasks} == {"requested", "cancelled", "failed"}
    assert [task["status"] == "requested" for task in tasks] == [flag["status"] == "active" for flag in flags]
    assert {task["focus"]["reference"] for task in tasks} <= {
        f"RiskAssessment/{record['id']}" for record in risks
    }
    assert [(record["line"], bool(record["reason"])) for record in read_ndjson(tmp_path, "rejected")] == [
        (1, True)
    ]
    assert len(list(tmp_path.iterdir())) == 4


def test_a_row_is_scored_once_for_each_state_of_its_coding(feed):
    site, scored = Site(), []

    class RecordingScorer(ScoringHandler):
        def score(self, snapshots):
            scored.extend(
                (point.program, point.encounter, point.as_of, point.is_coded, str(point.lace_amendments))
                for snapshot in snapshots
                for point in snapshot.moments
            )
            return super().score(snapshots)

    (patients,) = replay_export(
        read_export([feed], site, UNTIL), RecordingScorer(None, site, live=False), list
    )
    assert any(records.tasks for records in patients)
    assert len(scored) == len(set(scored))


def test_threshold_suggested_by_capacity_reduces_task_count(feed, tmp_path):
    def count_tasks(settings):
        site.write_text(f"[pathways.transition]\n{settings}")
        run_command("replay", feed, "--out", tmp_path / "out", "--site", site)
        return len(read_ndjson(tmp_path / "out", "Task"))

    site = tmp_path / "site.toml"
    unlimited, week_by_week = count_tasks(""), count_tasks("weekly_capacity = 1")
    advice = run_command("capacity", feed, "--site", site).splitlines()
    (line,) = [line for line in advice if "threshold = " in line]
    assert 12 <= count_tasks(f"weekly_capacity = 1\n{line}") < unlimited
    assert week_by_week < unlimited


def test_output_path_that_is_a_file_is_rejected(feed):
    with pytest.raises(UserError, match="must be a directory"):
        run_command("replay", feed, "--out", feed)


@pytest.mark.public
def test_mimic_counts_match_independent_implementation(shared_directory, tmp_path):
    options = ["--site", "mimic", "--until", "2215-01-01T00:00:00Z", "--out", str(tmp_path)]
    CliRunner().invoke(app, ["replay", str(shared_directory / "data/mimic-iv-demo-fhir"), *options])
    assert (len(read_ndjson(tmp_path, "RiskAssessment")), len(read_ndjson(tmp_path, "Task"))) == (256, 153)
