import json

from typer.testing import CliRunner

from afterward.bus.base import Message
from afterward.errors import UserError
from afterward.settings import load_settings
from afterward.site_config.schema import Site
from afterward.timestamps import to_iso
from afterward_cli.main import app
from afterward_cli.wiring.embedded import EmbeddedDeployment
from afterward_simulator.event_stream import DEFAULT_UNTIL, iter_events
from afterward_simulator.export import write_export


def test_recompute_reports_mismatches_only_after_export_changes(tmp_path):
    data, export, now = tmp_path / "data", tmp_path / "export", to_iso(DEFAULT_UNTIL)
    with EmbeddedDeployment(load_settings(data=data, now=now), Site()) as deployment:
        deployment.publish(Message(None, body) for _, body in iter_events(20, 3, days=25))
        deployment.drain()
    write_export(20, 3, export, days=25)

    def run_recompute(until=now):
        return CliRunner().invoke(app, ["recompute", str(export), "--data", str(data), "--until", until])

    unchanged = run_recompute()
    assert (unchanged.exit_code, unchanged.stdout) == (0, "")
    assert "0 differ" in unchanged.stderr
    assert isinstance(run_recompute("2020-01-01").exception, UserError)

    results = export / "Observation.ndjson"
    results.write_text(
        "".join(line for line in results.read_text().splitlines(True) if '"2951-2"' not in line)
    )
    changed = run_recompute()
    lines = [json.loads(line) for line in changed.stdout.splitlines()]
    assert changed.exit_code == 1
    assert any(
        mismatch["feature"] == "sodium_last" and mismatch["served"] and not mismatch["recomputed"]
        for mismatch in lines
    )
    assert not any(mismatch["feature"].startswith("creatinine") for mismatch in lines)
