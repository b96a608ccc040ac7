"""The mortality recipe: its accuracy on SUPPORT2, and its time and memory at the study's size."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import polars as pl

from afterward.models.arrays import expit
from afterward.timestamps import DAY
from benchmarks.accuracy.harness import AccuracyBenchmark, compare_with_baselines, format_markdown_table

_LEAKING_COLUMNS = (
    "death", "d.time", "surv2m", "surv6m", "prg2m", "prg6m", "sps", "aps", "hospdead", "slos", "charges",
    "totcst", "totmcst", "avtisst", "dnr", "dnrday", "sfdm2",
)  # fmt: skip
"""The outcome, its consequences, and the prognoses of doctors and of models fitted on these patients."""

CONTACT_COUNT, PATIENT_COUNT = 370_000, 8_700
_CANCER_SITE_PERCENTAGES = {
    "lung": 31, "colorectal": 16, "breast": 13, "prostate": 9, "pancreatic": 8, "gastroesophageal": 6,
    "urinary": 6, "brain": 4, "ovarian": 4, "uterine": 3,
}  # fmt: skip
_ANALYTE_COUNT, _SUMMARY_COUNT, _FLAG_COUNT = 48, 10, 130


def load_cancer_patients(bench: AccuracyBenchmark) -> pl.DataFrame:
    """Return SUPPORT2's cancer patients, labelled by death within 30 days.

    The diagnosis group is a proxy for the cancer site: it separates lung and colon cancer from the rest.
    """
    patients = pl.read_csv(bench.get_data_file("support2/support2.csv.gz"), infer_schema_length=None)
    return (
        patients.rename({patients.columns[0]: "patient", "dzgroup": "cancer_site", "race": "meta_race"})
        .filter(pl.col("ca") != "no")
        .with_columns(label=((pl.col("death") == 1) & (pl.col("d.time") <= 30)).cast(pl.Int64))
        .drop(_LEAKING_COLUMNS)
    )


def simulate_contacts(seed: int) -> pl.DataFrame:
    """Simulate a table as wide as the output of `afterward rows`. Half of the analytes are mostly missing."""
    rng = np.random.default_rng(seed)
    patient = np.sort(rng.integers(PATIENT_COUNT, size=CONTACT_COUNT))
    remaining_contacts = np.searchsorted(patient, patient, side="right") - np.arange(CONTACT_COUNT)
    days_to_death = np.ceil(6.0 * remaining_contacts * rng.lognormal(0, 0.4, PATIENT_COUNT)[patient])
    died_at = rng.uniform(1.3e9, 1.3e9 + 12 * 365 * DAY, PATIENT_COUNT)[patient]
    site = rng.choice(
        list(_CANCER_SITE_PERCENTAGES),
        PATIENT_COUNT,
        p=np.array(list(_CANCER_SITE_PERCENTAGES.values())) / 100,
    )[patient]
    decline = np.where(site == "brain", 0.3, 1.0) * 3 * expit((40 - days_to_death) / 25)
    columns = {
        "patient": patient,
        "as_of": pl.from_epoch(pl.Series(died_at - days_to_death * DAY).cast(pl.Int64)).dt.to_string(
            "%FT%TZ"
        ),
        "label": (days_to_death <= 30).astype(np.int8),
        "meta_died_on": pl.from_epoch(pl.Series(died_at).cast(pl.Int64)).dt.to_string("%F"),
        "cancer_site": site,
    }
    for analyte in range(_ANALYTE_COUNT):
        level = decline / (1.5 + analyte) + rng.normal(size=PATIENT_COUNT)[patient] * 0.7
        level += rng.normal(size=CONTACT_COUNT) * 0.7
        level[rng.random(CONTACT_COUNT) < (0.02 * analyte if analyte < _ANALYTE_COUNT / 2 else 0.95)] = np.nan
        for summary in range(_SUMMARY_COUNT):
            noise = rng.standard_normal(CONTACT_COUNT, dtype=np.float32) * (0.1 + 0.12 * summary)
            columns[f"analyte_{analyte}_{summary}"] = (level + noise).round(2).astype(np.float32)
    for flag in range(_FLAG_COUNT):
        columns[f"flag_{flag}"] = (rng.random(PATIENT_COUNT) < 0.3 / (1 + flag))[patient].astype(np.int8)
    return pl.DataFrame(columns)


def measure_training_resources(bench: AccuracyBenchmark) -> str:
    """Return a Markdown table of the time and peak memory of `afterward train`, including its report."""
    with TemporaryDirectory() as directory:
        table = Path(directory) / "contacts.parquet"
        simulate_contacts(bench.seed).write_parquet(table)
        command = [
            sys.executable,
            "-m",
            "afterward_cli",
            "train",
            "oncology-mortality",
            table,
            "--models",
            directory,
        ]
        start_time = perf_counter()
        process = subprocess.Popen(command + ["--quick"] * bench.quick, stdout=sys.stderr)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit("Training failed.")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    row = [
        f"{CONTACT_COUNT:,}",
        round(perf_counter() - start_time),
        round(usage.ru_utime + usage.ru_stime),
        f"{peak_bytes / 1e9:.1f}",
    ]
    return format_markdown_table(["Contacts", "Seconds", "CPU seconds", "Peak memory, GB"], [row])


STUDIES = {
    "mortality": lambda bench: compare_with_baselines(
        bench, "oncology-mortality", load_cancer_patients(bench), "Average precision"
    ),
    "mortality-time": measure_training_resources,
}
