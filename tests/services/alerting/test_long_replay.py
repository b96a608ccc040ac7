from afterward.batch.export_reader import read_export
from afterward.events import Risk, RiskEvent
from afterward.site_config.schema import Site
from afterward.timestamps import DAY, to_iso
from afterward_alerting import replay
from afterward_alerting.working_set import WorkingSet
from tests.support.fhir_builders import (
    UNTIL,
    build_condition,
    build_encounter,
    build_oncology_encounter,
    build_patient,
    parse_time,
    write_feed,
)


class VaryingScorer:
    """Gives each prediction point a different risk, so that a wrong earlier risk is detected."""

    def list_disabled_programs(self):
        return []

    def score(self, snapshots):
        return [
            RiskEvent(snapshot=snapshot, risks=tuple(map(build_risk, snapshot.moments)))
            for snapshot in snapshots
        ]


def build_risk(point):
    probability = point.as_of // DAY % 47 / 50
    return Risk(
        program=point.program, encounter=point.encounter, model="v1", probability=probability,
        usual_rate=0.1, may_alert=True, enough_data=probability > 0.1, validated_here=True,
    )  # fmt: skip


def test_evicting_old_assessments_changes_no_record(tmp_path, monkeypatch):
    feed = [build_patient()]
    for index in range(1, 40):
        start = parse_time(UNTIL) - 100 * DAY * index
        feed += [
            build_condition(f"d{index}", "C78.0", to_iso(start)),
            build_oncology_encounter(f"c{index}", to_iso(start + DAY)),
        ]
        feed.append(build_encounter(f"v{index}", to_iso(start + 5 * DAY), to_iso(start + 9 * DAY)))
    export = read_export([write_feed(tmp_path, *feed)], Site(), UNTIL)

    monkeypatch.setattr(replay, "_EVICTION_INTERVAL_EVENTS", 1)
    ((with_eviction,),) = replay.replay_export(export, VaryingScorer(), list)
    monkeypatch.setattr(WorkingSet, "evict_records", lambda *_: None)
    ((without_eviction,),) = replay.replay_export(export, VaryingScorer(), list)

    assert with_eviction == without_eviction
    assert sum(len(assessment.earlier) == 6 for assessment in without_eviction.assessments) > 20
