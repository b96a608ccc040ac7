"""Cohorts of UCI's Diabetes 130-US Hospitals, by diagnosis."""

import polars as pl

from benchmarks.accuracy.harness import AccuracyBenchmark, compare_with_baselines

_DIED_OR_HOSPICE = ["11", "13", "14", "19", "20", "21"]
_DIAGNOSIS_COLUMNS = ("diag_1", "diag_2", "diag_3")
_COUNT_COLUMNS = "^(num_.*|number_.*|time_in_hospital)$"
_CHAPTERS = {
    139: "infection", 239: "neoplasm", 249: "endocrine", 250: "diabetes", 279: "metabolic", 289: "blood",
    319: "mental", 389: "nervous", 459: "circulatory", 519: "respiratory", 579: "digestive",
    629: "genitourinary", 679: "pregnancy", 709: "skin", 739: "musculoskeletal", 759: "congenital",
    799: "symptom", 999: "injury",
}  # fmt: skip
"""ICD-9 chapters, keyed by their last code."""


def _parse_icd9_code(column: str) -> pl.Expr:
    """Return an expression for the three-digit ICD-9 code in `column`, or null for a V or E code."""
    return pl.col(column).cast(pl.Float64, strict=False).floor()


def _map_to_chapter(column: str) -> pl.Expr:
    """Return an expression for the ICD-9 chapter of the code in `column`."""
    chapter = pl.when(pl.col(column).is_null()).then(None)
    for last_code, title in _CHAPTERS.items():
        chapter = chapter.when(_parse_icd9_code(column) <= last_code).then(pl.lit(title))
    return chapter.otherwise(pl.lit("supplementary")).alias(f"{column}_chapter")


def select_stays_by_diagnosis(bench: AccuracyBenchmark, first_code: int, last_code: int) -> pl.DataFrame:
    """Return the stays with an ICD-9 code from `first_code` to `last_code`, excluding deaths and hospice.

    The `meta_diag_*` columns keep the original codes.
    """
    stays = pl.read_csv(
        bench.get_data_file("diabetes-130/diabetic_data.csv.gz"), infer_schema=False, null_values="?"
    )
    return (
        stays.filter(
            pl.any_horizontal(
                _parse_icd9_code(column).is_between(first_code, last_code) for column in _DIAGNOSIS_COLUMNS
            ),
            ~pl.col("discharge_disposition_id").is_in(_DIED_OR_HOSPICE),
        )
        .with_columns(
            *map(_map_to_chapter, _DIAGNOSIS_COLUMNS),
            pl.col(_COUNT_COLUMNS).cast(pl.Int64),
            pl.col("admission_type_id", "discharge_disposition_id", "admission_source_id").str.replace(
                "^", "code "
            ),
            age=pl.col("age").str.extract(r"(\d+)").cast(pl.Int64) + 5,
            label=(pl.col("readmitted") == "<30").cast(pl.Int64),
        )
        .drop("readmitted", "weight")
        .rename({"patient_nbr": "patient", "encounter_id": "encounter", "gender": "sex"})
        .rename(
            {"race": "meta_race", "payer_code": "meta_payer"}
            | {column: f"meta_{column}" for column in _DIAGNOSIS_COLUMNS}
        )
    )


STUDIES = {
    "cancer": lambda bench: compare_with_baselines(
        bench, "cancer-discharge", select_stays_by_diagnosis(bench, 140, 199)
    ),
    "heart-failure": lambda bench: compare_with_baselines(
        bench, "heart-failure", select_stays_by_diagnosis(bench, 428, 428)
    ),
}
