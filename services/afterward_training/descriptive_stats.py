"""Descriptive statistics and baseline scores of a dataset, independent of any model."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date, tzinfo

import numpy as np
import polars as pl

from afterward.batch.data_warnings import get_coding_time_warning, get_death_capture_warning
from afterward.models.arrays import FloatArray
from afterward.models.encoding import normalize_category
from afterward.models.lace import MAX_LACE_POINTS, compute_lace_risk
from afterward.models.manifest import Calibration
from afterward.models.model import get_feature_label, get_feature_unit
from afterward.programs.program import Program
from afterward.site_config.schema import Site
from afterward.timestamps import DAY, to_local_date
from afterward_training.dataset import Dataset
from afterward_training.lace_points import apply_amended_lace
from afterward_training.report_data import Covariate, FlowStep, HeldOutSet, Score
from afterward_training.tables.sensitive_columns import SENSITIVE_ATTRIBUTES, find_sensitive_column

_DEFAULT_COVARIATES = (
    "age",
    "sex",
    "length_of_stay_days",
    "urgent",
    "ed_visits_180d",
    "admissions_365d",
    "charlson",
)
_AGE_BANDS = ((50, "under 50"), (65, "50 to 64"), (80, "65 to 79"), (np.inf, "80 and over"))


def is_simulated(dataset: Dataset) -> bool:
    """Return whether any row has a non-empty, nonzero value in `meta_htest`."""
    flags = dataset.get_column("meta_htest")
    return flags is not None and any(normalize_category(flag) != "0" for flag in flags.drop_nulls().unique())


def build_test_set(dataset: Dataset, zone: tzinfo) -> HeldOutSet:
    """Return the labels, audit groups and death data that the report needs for `dataset`."""
    died = dataset.get_numeric_column("meta_died_in_horizon")
    return HeldOutSet(
        label=dataset.label,
        patient=dataset.patient,
        as_of=dataset.as_of,
        audit={
            name: groups for name in SENSITIVE_ATTRIBUTES if any(groups := _get_audit_groups(dataset, name))
        },
        died=None if died is None else (died == 1).astype(np.int64),
        days_to_death=_compute_days_to_death(dataset, zone),
    )


def _get_audit_groups(dataset: Dataset, name: str) -> list[str | None]:
    """Return each row's group for the sensitive attribute `name`, or [] if there is no such column."""
    values = dataset.get_column(find_sensitive_column(name, dataset.table.columns) or name)
    if values is None:
        return []
    if name == "age" and values.dtype != pl.String:
        return [
            None if age is None else next(band for end, band in _AGE_BANDS if age <= end - 1e-9)
            for age in values
        ]
    return _normalize_categories(values)


def _normalize_categories(values: pl.Series) -> list[str | None]:
    return [None if value is None else normalize_category(value) for value in values]


def _compute_days_to_death(dataset: Dataset, zone: tzinfo) -> FloatArray | None:
    """Return calendar days from `as_of` to `meta_died_on`, NaN without a death, or None without the
    columns.
    """
    died_on = dataset.get_column("meta_died_on")
    if died_on is None or dataset.as_of is None:
        return None
    days = [
        np.nan if day is None else (date.fromisoformat(day[:10]) - to_local_date(as_of, zone)).days
        for day, as_of in zip(died_on, dataset.as_of.tolist(), strict=True)
    ]
    return np.array(days, dtype=np.float64)


def get_lace_points(dataset: Dataset) -> FloatArray | None:
    """Return each row's LACE points, after late coding where the table has that."""
    return replace(dataset, table=apply_amended_lace(dataset.table)).get_numeric_column("lace")


def find_death_capture_warning(dataset: Dataset) -> str | None:
    """Return a warning if the share of in-hospital deaths suggests that other deaths are not recorded."""
    in_hospital = _get_flags(dataset.table, "meta_died_in_hospital").unique("patient")["flag"]
    return get_death_capture_warning(int(in_hospital.sum()), len(in_hospital))


def find_data_warnings(dataset: Dataset) -> list[str]:
    """Return the warnings about death capture and assumed coding times that apply to `dataset`."""
    assumed = _get_flags(dataset.table, "meta_coding_time_assumed")["flag"]
    warnings = find_death_capture_warning(dataset), get_coding_time_warning(int(assumed.sum()), len(assumed))
    return [warning for warning in warnings if warning]


def _get_flags(table: pl.DataFrame, name: str) -> pl.DataFrame:
    """Return `patient` and `flag` for the rows that have a value in column `name`."""
    flag = pl.col(name) if name in table.columns else pl.lit(None)
    return table.select("patient", flag=flag.cast(pl.Float64, strict=False)).drop_nulls()


def get_baseline_scores(dataset: Dataset, program: Program) -> list[Score]:
    """Return the LACE and HOSPITAL scores that the table has, if `program` predicts readmission."""
    scores: list[Score] = []
    if program.outcome != "readmission":
        return scores
    lace, hospital = get_lace_points(dataset), dataset.get_numeric_column("hospital_score")
    if lace is not None and not np.isnan(lace).all():
        risks = np.array(
            [compute_lace_risk(points, Calibration()) for points in np.clip(lace, 0, MAX_LACE_POINTS)]
        )
        # LACE's risks are for 30 days.
        is_probability = program.horizon_days == 30
        scores.append(
            Score(
                name="lace",
                title="LACE",
                values=risks if is_probability else lace,
                role="baseline",
                is_probability=is_probability,
            )
        )
    if hospital is not None and not np.isnan(hospital).all():
        scores.append(
            Score(name="hospital", title="HOSPITAL", values=hospital, role="baseline", is_probability=False)
        )
    return scores


def collect_covariates(dataset: Dataset, extra_columns: Sequence[str] = ()) -> list[Covariate]:
    """Return the covariates of Table 1: the default columns, followed by `extra_columns`."""
    covariates = []
    default_columns = (
        find_sensitive_column(name, dataset.table.columns) or name for name in _DEFAULT_COVARIATES
    )
    for name in dict.fromkeys([*default_columns, *extra_columns]):
        values = dataset.get_column(name)
        if values is not None and not values.is_null().all():
            covariate_values = (
                _normalize_categories(values) if values.dtype == pl.String else values.to_numpy()
            )
            covariates.append(
                Covariate(title=get_feature_label(name), unit=get_feature_unit(name), values=covariate_values)
            )
    return covariates


def compute_rows_per_week(dataset: Dataset, site: Site) -> float | None:
    """Return the mean rows per week, or None if dates are shifted, absent or span less than a week."""
    if site.dates_shifted or dataset.as_of is None or (weeks := float(np.ptp(dataset.as_of)) / (7 * DAY)) < 1:
        return None
    return len(dataset) / weeks


def build_cohort_flow(dataset: Dataset, **subsets: Dataset) -> list[FlowStep]:
    """Return row, patient and event counts for the table, its labelled rows, and each titled subset."""
    patients = dataset.table["patient"].drop_nulls().n_unique()
    return [
        FlowStep("Rows in the table", len(dataset.table), patients, dataset.event_count),
        *(
            FlowStep(title, len(subset), len(np.unique(subset.patient)), subset.event_count)
            for title, subset in {"With a label": dataset, **subsets}.items()
        ),
    ]
