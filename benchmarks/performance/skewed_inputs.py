"""Scaling of `rows`, `replay` and `serve` on skewed inputs, at one size and at ten times that size."""

import json

from afterward.timestamps import DAY, HOUR, to_iso
from benchmarks.performance import inputs
from benchmarks.performance.batch_commands import build_replay_command, build_rows_command
from benchmarks.performance.harness import run_embedded_ingest
from benchmarks.performance.inputs import NOW
from benchmarks.performance.resource_usage import format_result_row, format_target_status, measure_command
from tests.support import fhir_builders

_VISIT_INTERVAL_SECONDS = 30 * HOUR
_TEST_DATA_META = {"security": [{"system": fhir_builders.THO + "v3-ActReason", "code": "HTEST"}]}
"""The demo's models score only patients with this test data label."""


def _build_cancer_patient(age_seconds):
    """Return a Patient and a lung cancer Condition recorded `age_seconds` ago."""
    return [
        fhir_builders.build_patient(meta=_TEST_DATA_META),
        fhir_builders.build_condition("cancer", "C34.9", to_iso(NOW - age_seconds)),
    ]


def generate_many_results(size):
    """Yield one patient with `size` results in a single stay that has just ended."""
    start = NOW - 40 * DAY
    yield from (
        *_build_cancer_patient(40 * DAY),
        fhir_builders.build_encounter("stay", to_iso(start), to_iso(NOW - DAY), priority="EM"),
    )
    for index in range(size):
        yield fhir_builders.build_observation(
            f"r{index}", 130 + index % 15, to_iso(start + 38 * DAY * index / size)
        )


def generate_many_visits(size):
    """Yield one patient with `size` clinic, emergency and inpatient visits, each with a dose, diagnosis
    and result.
    """
    yield from _build_cancer_patient(size * _VISIT_INTERVAL_SECONDS)
    for index in range(size):
        start = NOW - (size - index) * _VISIT_INTERVAL_SECONDS
        encounter_field = {"encounter": {"reference": f"Encounter/v{index}"}}
        if index % 5 == 3:
            yield fhir_builders.build_encounter(f"v{index}", to_iso(start), to_iso(start + HOUR), "EMER")
        elif index % 5 == 4:
            yield fhir_builders.build_encounter(
                f"v{index}", to_iso(start), to_iso(start + 2.5 * _VISIT_INTERVAL_SECONDS)
            )
        else:
            yield fhir_builders.build_oncology_encounter(f"v{index}", to_iso(start))
        yield fhir_builders.build_administration(
            f"d{index}",
            to_iso(start),
            context=encounter_field["encounter"],
            medicationCodeableConcept={"text": "x"},
        )
        yield fhir_builders.build_condition(f"c{index}", "C78.0", to_iso(start), **encounter_field)
        yield fhir_builders.build_observation(f"r{index}", 140, to_iso(start))


def generate_large_bundle(size):
    """Yield a single Bundle with all resources of `size` simulated patients."""
    resources = map(json.loads, inputs.iter_lines(inputs.write_event_stream(size, 90)))
    entries = (
        {"fullUrl": f"urn:uuid:{index}", "resource": resource} for index, resource in enumerate(resources)
    )
    yield fhir_builders.build_bundle("collection", *entries)


SHAPES = {
    "One patient with {:,} results": (generate_many_results, 100_000),
    "One patient with {:,} visits": (generate_many_visits, 3000),
    "One Bundle of {:,} patients": (generate_large_bundle, 1000),
}


def measure_skewed_inputs(bench):
    """Yield a result row for each input shape and command, with its CPU growth from a tenth of the size."""
    for title, (generate_resources, full_size) in SHAPES.items():
        size = max(10, bench.scale_count(full_size))
        small_usages = dict(_measure_commands(bench, list(generate_resources(size // 10))))
        large_usages = dict(_measure_commands(bench, list(generate_resources(size))))
        for command, usage in large_usages.items():
            growth = usage.cpu_seconds / small_usages[command].cpu_seconds
            note = f"{growth:.1f}× the CPU of a tenth {format_target_status(growth <= 12, '12×')}"
            yield format_result_row(
                title.format(size),
                command,
                0,
                usage,
                f"{note}, which took {small_usages[command].peak_megabytes:.0f} MB",
            )


def _measure_commands(bench, resources):
    """Yield the name and resource usage of `rows`, `replay` and `serve` on `resources`."""
    output_directory = bench.make_temporary_directory()
    path = output_directory / ("input.json" if len(resources) == 1 else "input.ndjson")
    path.write_text("\n".join(map(json.dumps, resources)))
    until = "--until", to_iso(NOW)
    yield "`rows`", measure_command(*build_rows_command(path, output_directory), *until)
    yield (
        "`replay`",
        measure_command(
            *build_replay_command(path, output_directory), *until, "--models", inputs.prepare_demo_models()
        ),
    )
    with run_embedded_ingest(path, output_directory, models=inputs.prepare_demo_models()) as (_, usage):
        yield "`serve`", usage
