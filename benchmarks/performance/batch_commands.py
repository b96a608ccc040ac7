"""Benchmarks of the commands that read an export, each timed from start to exit."""

import sys

import polars as pl
from polars.testing import assert_frame_equal

from afterward.batch.export_reader import read_export
from afterward.programs import PROGRAMS
from afterward.site_config.schema import Site
from afterward.snapshots.prediction_points import find_prediction_points
from afterward.terminology.assays import ASSAY_CODES
from afterward_simulator.analytes import BASIC
from benchmarks.performance import inputs
from benchmarks.performance.inputs import AFTERWARD
from benchmarks.performance.resource_usage import (
    format_result_row,
    format_target_status,
    measure_command,
    measure_median_run,
)

PROGRAM = "general-discharge"
_PATIENT_COUNT = 3500
"""About 500,000 events."""
_SUMMARIES = ("first", "last", "min", "max", "mean", "median", "sd", "count")


def build_rows_command(export, output_directory):
    return AFTERWARD, "rows", PROGRAM, export, "--out", output_directory / "rows.parquet"


def build_replay_command(export, output_directory, *options):
    return AFTERWARD, "replay", export, "--out", output_directory / "replay", *options


def compare_with_baselines(bench):
    """Yield result rows for `rows` and `replay`, against decoding alone and DuckDB."""
    export = inputs.write_simulated_export(bench.scale_count(_PATIENT_COUNT))
    output_directory = bench.make_temporary_directory()
    event_count = inputs.count_lines(export)
    decoding_usage = measure_median_run(
        3, sys.executable, inputs.BASELINES_DIRECTORY / "decode_only.py", export
    )
    yield format_result_row("Reading NDJSON", "msgspec, decoding only", event_count, decoding_usage)

    _build_time_windows(export).write_csv(output_directory / "windows.csv")
    paths = export / "Observation.ndjson", output_directory / "windows.csv", output_directory / "labs.parquet"
    duckdb_usage = measure_median_run(3, *inputs.build_baseline_command("with_duckdb"), *paths)
    rows_usage = measure_median_run(3, *build_rows_command(export, output_directory))
    compared_count = _compare_summaries(
        pl.read_parquet(output_directory / "rows.parquet"), pl.read_parquet(output_directory / "labs.parquet")
    )
    yield format_result_row(
        "Laboratory summaries",
        "DuckDB",
        event_count,
        duckdb_usage,
        f"{compared_count:,} summaries equal ours",
    )
    decoding_ratios = _format_ratios(rows_usage, decoding_usage, "decoding", 3)
    duckdb_ratios = _format_ratios(rows_usage, duckdb_usage, "DuckDB", 5)
    note = f"{decoding_ratios}; {duckdb_ratios}"
    yield format_result_row("`rows`", "**Afterward**", event_count, rows_usage, note)

    for scorer, options in (("LACE", ()), ("four models", ("--models", inputs.prepare_demo_models()))):
        usage = measure_command(*build_replay_command(export, output_directory, *options))
        yield format_result_row(
            f"`replay`, {scorer}",
            "**Afterward**",
            event_count,
            usage,
            _format_ratios(usage, decoding_usage, "decoding", 15),
        )


def measure_scaling(bench):
    """Yield result rows for `rows` on an export and on ten copies of it."""
    patient_count, output_directory = bench.scale_count(_PATIENT_COUNT), bench.make_temporary_directory()
    event_count = inputs.count_lines(inputs.write_simulated_export(patient_count))
    small_usage = measure_command(
        *build_rows_command(inputs.write_simulated_export(patient_count), output_directory)
    )
    row_count = len(pl.read_parquet(output_directory / "rows.parquet"))
    large_usage = measure_command(
        *build_rows_command(inputs.write_tenfold_export(patient_count), output_directory)
    )
    assert len(pl.read_parquet(output_directory / "rows.parquet")) == 10 * row_count
    wall_ratio, cpu_ratio = (
        large_usage.wall_seconds / small_usage.wall_seconds,
        large_usage.cpu_seconds / small_usage.cpu_seconds,
    )
    status = format_target_status(max(wall_ratio, cpu_ratio) <= 12, "12×")
    note = f"{wall_ratio:.1f}× the wall time, {cpu_ratio:.1f}× the CPU {status}"
    yield format_result_row("`rows`, a tenth of the next", "Afterward", event_count, small_usage)
    note += f"; memory {format_target_status(large_usage.peak_megabytes < 2000, '2 GB')}"
    yield format_result_row("`rows`, ten times the input", "Afterward", 10 * event_count, large_usage, note)


def measure_startup(_bench):
    """Yield the result row for `afterward --help`."""
    usage = measure_median_run(9, AFTERWARD, "--help")
    yield format_result_row(
        "`afterward --help`", "Afterward", 0, usage, format_target_status(usage.wall_seconds < 0.3, "0.3 s")
    )


def _format_ratios(usage, baseline_usage, name, max_ratio):
    """Describe the time of `usage` relative to `baseline_usage`, and whether it is within `max_ratio`."""
    wall_ratio, cpu_ratio = (
        usage.wall_seconds / baseline_usage.wall_seconds,
        usage.cpu_seconds / baseline_usage.cpu_seconds,
    )
    status = format_target_status(max(wall_ratio, cpu_ratio) <= max_ratio, f"{max_ratio}×")
    return f"{wall_ratio:.1f}× {name} in wall time, {cpu_ratio:.1f}× in CPU {status}"


def _build_time_windows(export):
    """Return the feature time window of each prediction point in `export`."""
    views = (
        (f"Patient/{chart.patient}", point.encounter, point.build_view(chart))
        for chart in read_export([export], Site()).iter_charts()
        for point in find_prediction_points(chart, PROGRAMS[PROGRAM], chart.watermark)
    )
    windows = [(patient, encounter, view.since, view.end, view.as_of) for patient, encounter, view in views]
    return pl.DataFrame(windows, ["patient", "encounter", "since", "until", "as_of"], orient="row")


def _compare_summaries(rows, labs):
    """Assert that `rows` and DuckDB's `labs` have equal summaries, and return how many were compared.

    Only the basic panel is compared, since the simulator reports it in Afterward's units.
    """
    compared_count = 0
    for test in BASIC:
        analyte = ASSAY_CODES["loinc", test.loinc]
        actual = rows.select("encounter", **{name: f"{analyte}_{name}" for name in _SUMMARIES})
        actual, expected = actual.filter(pl.col("count") > 0), labs.filter(loinc=test.loinc).drop("loinc")
        assert_frame_equal(actual.sort("encounter"), expected.sort("encounter"), check_dtypes=False)
        compared_count += len(actual) * len(_SUMMARIES)
    assert compared_count
    return compared_count
