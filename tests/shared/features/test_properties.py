"""Invariants of feature rows, on simulated feeds with late, corrected and withdrawn results."""

import json
import random

import pytest

from afterward.programs import PROGRAMS
from afterward.snapshots.builder import build_snapshot, iter_snapshots
from afterward.timestamps import DAY, HOUR, to_iso
from afterward_simulator.event_stream import DEFAULT_UNTIL, iter_events
from tests.support.fhir_builders import (
    ParsedFeed,
    build_administration,
    build_condition,
    build_encounter,
    build_observation,
    build_patient,
    build_procedure,
    parse_time,
)

UNTIL = to_iso(DEFAULT_UNTIL)
SEEDS = range(3)


def simulate_resources(seed):
    return [json.loads(text) for _, text in iter_events(15, seed)]


def build_all_rows(resources):
    """Return the rows of all programs for `resources`, by `(program name, encounter id)`."""
    feed = ParsedFeed(*resources, until=UNTIL)
    return {(name, encounter): row for name in PROGRAMS for encounter, row in feed.build_rows(name).items()}


@pytest.mark.parametrize("seed", SEEDS)
def test_duplicates_and_order_change_no_row(seed):
    rng, resources = random.Random(seed), simulate_resources(seed)
    shuffled = resources + rng.choices(resources, k=len(resources) // 2)
    rng.shuffle(shuffled)
    expected = build_all_rows(resources)
    assert len(expected) > 20
    assert build_all_rows(shuffled) == expected


def _build_later_resources(rng, patient_id, after):
    """Return resources of every kind for `patient_id` that become available only after the time `after`."""

    def draw_later_time():
        return to_iso(after + rng.uniform(1, 3 * DAY))

    earlier, subject = (
        to_iso(after - rng.uniform(1, DAY)),
        {"subject": {"reference": f"Patient/{patient_id}"}},
    )
    next_week = [to_iso(after + days * DAY) for days in (7, 9)]
    return [
        build_observation("late", 111, earlier, issued=draw_later_time(), **subject),
        build_observation("next", 112, draw_later_time(), **subject),
        build_condition(
            "coded",
            rng.choice(["C78.7", "I50.9", "K74.60"]),
            draw_later_time(),
            onsetDateTime=earlier,
            **subject,
        ),
        build_procedure("given", "367336001", draw_later_time(), **subject),
        build_administration(
            "taken", draw_later_time(), medicationCodeableConcept={"text": "something new"}, **subject
        ),
        build_encounter("emergency", draw_later_time(), kind="EMER", **subject),
        build_encounter("return", *next_week, **subject),
    ]


@pytest.mark.parametrize("seed", SEEDS)
def test_data_available_later_changes_no_feature(seed):
    rng, resources = random.Random(seed), simulate_resources(seed)
    for row_key, row in rng.sample(sorted(build_all_rows(resources).items()), 8):
        patient_resources = [
            resource for resource in resources if f'{row["patient"]}"' in json.dumps(resource)
        ]
        changed = build_all_rows(
            patient_resources + _build_later_resources(rng, row["patient"], row["as_of"])
        )[row_key]
        assert changed | {"label": None} == row | {"label": None}


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_changes_between_due_times(seed):
    feed = ParsedFeed(*simulate_resources(seed), until=UNTIL)
    for chart in feed.charts:
        *due, last = iter_snapshots(chart, feed.until)
        for snapshot, next_snapshot in zip(due, [*due[1:], last], strict=False):
            just_before = build_snapshot(chart, next_snapshot.now - 0.5).snapshot
            assert (just_before.moments, just_before.dead) == (snapshot.moments, snapshot.dead)


def generate_timed_events(rng, lag_hours):
    """Return one patient's resources with their send times. Each stay is sent open, and then finished."""
    start = parse_time("01-05 09:00")
    timed_resources = [(start, build_patient()), (start, build_condition("tumour", "C34.90", to_iso(start)))]
    for index in range(3):
        start += rng.randint(12, 40) * DAY
        end, name = start + rng.randint(30, 160) * HOUR, f"stay{index}"
        link = {"encounter": {"reference": f"Encounter/{name}"}}
        details = {
            "priority": rng.choice([None, None, None, "EM", "R"]),
            "reasonReference": [{"reference": f"Condition/reason{index}"}],
        }
        recorded, issued = (start + rng.randint(1, 300) * HOUR for _ in range(2))
        comorbidities = ["I50.22", "K74.60", "C78.7", "A41.9", "N18.4", "E11.9"]
        timed_resources += [
            (start, build_encounter(name, to_iso(start), meta={"versionId": "1"}, **details)),
            (start, build_condition(f"reason{index}", rng.choice(["Z51.11", "Z51.0", "Z00.00"]), **link)),
            (
                end,
                build_encounter(
                    name, to_iso(start), to_iso(end), left="home", meta={"versionId": "2"}, **details
                ),
            ),
            (end + lag_hours * HOUR, build_condition(f"billed{index}", rng.choice(comorbidities), **link)),
            (recorded, build_condition(f"dated{index}", rng.choice(comorbidities), to_iso(recorded), **link)),
            (
                issued,
                build_observation(
                    f"sodium{index}", rng.randint(120, 145), to_iso(start), issued=to_iso(issued)
                ),
            ),
        ]
        start = end
    return sorted(timed_resources, key=lambda event: event[0])


@pytest.mark.parametrize("seed", range(8))
def test_rows_served_event_by_event_equal_training_rows(seed):
    lag_hours = 72 * (seed % 2)
    timed_resources = generate_timed_events(random.Random(seed), lag_hours)
    final = ParsedFeed(*(resource for _, resource in timed_resources), coding_lag_hours=lag_hours)
    expected = {
        (name, encounter): {key: value for key, value in row.items() if key not in ("patient", "label")}
        for name in PROGRAMS
        for encounter, row in final.build_rows(name).items()
    }
    served = set()
    for now in sorted({time for time, _ in timed_resources} | {row["as_of"] for row in expected.values()}):
        sent = [resource for time, resource in timed_resources if time <= now]
        live = ParsedFeed(*sent, until=to_iso(now), coding_lag_hours=lag_hours)
        for point in build_snapshot(live.charts[0], now).snapshot.moments:
            assert point.row | {"as_of": point.as_of} == expected[point.program, point.encounter]
            served.add((point.program, point.encounter))
    assert served == set(expected)
    assert any(name == "cancer-48h" for name, _ in served)
