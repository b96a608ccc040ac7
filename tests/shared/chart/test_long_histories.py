import sys
from random import Random

from afterward.chart.interval_index import IntervalIndex
from afterward.snapshots.builder import iter_snapshots
from afterward.timestamps import DAY, HOUR, to_iso
from tests.support.fhir_builders import (
    UNTIL,
    ParsedFeed,
    build_administration,
    build_condition,
    build_encounter,
    build_oncology_encounter,
    build_patient,
    parse_time,
)


def test_interval_index_finds_all_overlaps_in_any_order():
    rng = Random(1)
    for _ in range(300):
        items = [
            (index + rng.randint(-4, 4), index + rng.randint(-4, 9)) for index in range(rng.randint(0, 30))
        ]
        since = rng.randint(-5, 35)
        until = since + rng.randint(0, 5)
        candidates = IntervalIndex(items, lambda item: item).find_candidates(since, until)

        def filter_overlapping(intervals, since=since, until=until):
            return [item for item in intervals if min(item) <= until and max(item) >= since]

        assert filter_overlapping(candidates) == filter_overlapping(items)


def count_evaluation_steps(months):
    """Return the number of traced steps that building all snapshots of a chart of `months` months takes."""
    feed = [build_patient()]
    for index in range(months):
        start = parse_time(UNTIL) - 30 * DAY * (index + 1)
        feed += [
            build_condition(f"cancer{index}", "C78.0", to_iso(start)),
            build_encounter(f"ed{index}", to_iso(start), to_iso(start + HOUR), "EMER"),
            build_encounter(f"stay{index}", to_iso(start + 9 * HOUR), to_iso(start + 3 * DAY)),
            build_oncology_encounter(f"clinic{index}", to_iso(start + 9 * DAY)),
            build_administration(
                f"dose{index}", to_iso(start + DAY), medicationCodeableConcept={"text": "a drug"}
            ),
        ]
    (chart,) = ParsedFeed(*feed).charts
    step_count, tracer = 0, sys.gettrace()

    def count_step(*_):
        nonlocal step_count
        step_count += 1
        return count_step

    sys.settrace(count_step)
    try:
        assert len(list(iter_snapshots(chart, chart.watermark))) > 3 * months
    finally:
        sys.settrace(tracer)
    return step_count


def test_evaluation_cost_is_linear_in_chart_length():
    assert count_evaluation_steps(100) < 5.6 * count_evaluation_steps(20)
