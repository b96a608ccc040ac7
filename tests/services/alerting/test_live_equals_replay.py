"""Events that reach the database late, shuffled and duplicated must give the same final state as `replay`."""

import random
from itertools import count
from types import SimpleNamespace
from zlib import crc32

import pytest
from msgspec import json
from msgspec.structs import replace

from afterward.batch.export_reader import read_export
from afterward.chart.builder import build_charts
from afterward.events import Risk, RiskEvent
from afterward.fhir.parser import FhirParser
from afterward.site_config.schema import Site
from afterward.snapshots.builder import build_snapshot
from afterward.timestamps import to_iso
from afterward_alerting.handler import AlertingHandler
from afterward_alerting.replay import replay_export
from afterward_simulator.event_stream import DEFAULT_UNTIL as UNTIL
from afterward_simulator.event_stream import iter_events
from tests.support.final_state import build_output_resources, extract_final_state, read_database_state

SITE = Site()


def score_snapshots(snapshots):
    """Score `snapshots` by a hash of each row, so that partial charts create and cancel many tasks."""

    def build_risk(point):
        row_hash = crc32(json.encode([point.program, point.row], order="sorted"))
        key_fields = {"program": point.program, "encounter": point.encounter, "model": "v1"}
        return Risk(**key_fields, probability=row_hash % 1000 / 3000, enough_data=row_hash % 7 > 0)

    return [
        RiskEvent(snapshot=snapshot, risks=tuple(map(build_risk, snapshot.moments))) for snapshot in snapshots
    ]


def add_merges(lines, rng):
    """Append to `lines` Patient versions that merge eight patients into others, and undo half of the
    merges.
    """
    resources = map(json.decode, lines)
    patients = list(
        {resource["id"]: resource for resource in resources if resource["resourceType"] == "Patient"}.values()
    )
    rng.shuffle(patients)
    for index, (retired, survivor) in enumerate(zip(patients[:8], patients[8:], strict=False)):
        link = [{"type": "replaced-by", "other": {"reference": f"Patient/{survivor['id']}"}}]
        for version, extra in enumerate([{"link": link}, {}][: 1 + index % 2], 1):
            meta = retired["meta"] | {"versionId": str(90 + version), "lastUpdated": to_iso(UNTIL + version)}
            lines.append(json.encode(retired | extra | {"meta": meta}))
    return lines


@pytest.mark.parametrize("seed", range(3))
def test_final_state_matches_replay_for_any_order_and_delay(database, tmp_path, seed):
    rng = random.Random(seed)
    lines = add_merges([line for _, line in iter_events(30, seed, days=75)], rng)
    (tmp_path / "feed.ndjson").write_bytes(b"\n".join(lines))
    scorer = SimpleNamespace(score=score_snapshots, list_disabled_programs=list)
    (replayed,) = replay_export(read_export([tmp_path / "feed.ndjson"], SITE, to_iso(UNTIL)), scorer, list)
    expected = extract_final_state(
        [
            resource
            for records in replayed
            for resource in build_output_resources(records.assessments, records.tasks, SITE)
        ],
        UNTIL,
    )

    parser, revisions, snapshots = FhirParser(SITE), count(1), []
    facts = [fact for line in lines for fact in parser.parse(line)]
    for arrival, fact in enumerate(facts):
        fact.arrival = float(arrival)
    rng.shuffle(facts)
    for fraction in (0.3, 0.5, 0.7, 0.8, 0.9, 0.97, 1):
        for chart in build_charts(facts[: round(fraction * len(facts))], SITE, UNTIL):
            snapshots.append(replace(build_snapshot(chart, UNTIL).snapshot, revision=next(revisions)))
    deliveries = score_snapshots(snapshots + rng.sample(snapshots, len(snapshots) // 3))
    deliveries.sort(key=lambda event: event.snapshot.revision + rng.gauss(0, 40))
    while deliveries:
        size = rng.randint(1, 40)
        AlertingHandler(database, SITE).handle(deliveries[:size], UNTIL)
        del deliveries[:size]

    assert read_database_state(database, SITE, UNTIL) == expected
    assert len(expected["Task"]) >= 3
