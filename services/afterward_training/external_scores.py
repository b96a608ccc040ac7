"""Build report data for score columns from an external source, such as a vendor."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np
import polars as pl

from afterward.errors import UserError
from afterward.models.arrays import FloatArray
from afterward.programs.program import Program
from afterward.site_config.base import format_suggestion
from afterward.site_config.schema import Site
from afterward.timestamps import DAY, HOUR
from afterward_training import descriptive_stats, metrics
from afterward_training.dataset import Dataset
from afterward_training.report_data import ReportData, Score
from afterward_training.tables.labeled_rows import build_labeled_dataset
from afterward_training.tables.numeric_parsing import parse_numeric_columns, require_numeric_column
from afterward_training.tables.reader import RESERVED_COLUMNS
from afterward_training.tables.repeats import drop_repeats

type Scale = Literal["probability", "percent", "points"]

MIN_ROWS_PER_CLASS = 2
_MAX_REPEAT_SHARE = 1 / 3
"""Real returns within a day are a few per cent of encounters. If every row is duplicated, it is a half."""
_ENCOUNTER_ID = re.compile(r"encounter|(encounter|enc|visit|stay|hadm)[ _-]?id|(pat_enc_)?csn(_id)?")
_SCALE_MAXIMUMS = frozendict(probability=1, percent=100)
_PERCENT_NAME_PATTERN = re.compile(r"%|pct|percent(?!ile)|per.cent(?!ile)", re.IGNORECASE)
_RANK_NAME_PATTERN = re.compile(r"centile|quantile|(?<![a-z])rank", re.IGNORECASE)
_SCALE_DESCRIPTIONS = frozendict(
    probability="probabilities from 0 to 1. If it only ranks patients, pass --scale points",
    percent="percentages",
    points="points, which only rank. If it holds risks in per cent, pass --scale percent",
)


def build_score_report_data(
    table: pl.DataFrame,
    columns: str | Sequence[str],
    program: Program,
    site: Site,
    *,
    scale: Scale | None = None,
    lower_is_riskier: bool = False,
    per_week: float | None = None,
) -> ReportData:
    """Return the report data for the score `columns` of `table`, of which the first is the main score.

    `scale` is inferred for each column if None. `per_week` overrides the rows per week that `as_of` implies.
    The result's `limits` say how each column was interpreted and what looks wrong. Raises `UserError` if a
    score is invalid or there are too few rows of either class.
    """
    if per_week is not None and not 0 < per_week < 1e7:
        raise UserError(f"--per-week must be above 0 and below 10,000,000, got {per_week:g}.")
    # No model's inputs have to match these columns, so their names are case-insensitive.
    table = table.rename(_map_to_lowercase(table.columns))
    requested = [columns] if isinstance(columns, str) else columns
    names = {_find_score_column(table, name): name for name in requested}
    parsed_columns = {name: _parse_score_column(table[column]) for column, name in names.items()}
    notes = []
    encounter = _find_encounter_column(table)
    key = [name for name in ("patient", encounter or "as_of") if name in table]
    has_patients = "patient" in table
    if not has_patients:
        table = table.with_columns(patient=pl.int_range(pl.len()).cast(pl.String))
        notes.append(
            "With no column 'patient', each row counts as one. If any recur, intervals are too narrow."
        )
    labelled = build_labeled_dataset(table, site.zone, keep_repeats=True)
    has_scores = np.all([~np.isnan(values) for values, _ in parsed_columns.values()], axis=0)
    dataset = scored = labelled.take(has_scores[labelled.row_indices])
    if encounter or len(key) == 2:
        distinct_rows = drop_repeats(table, np.sort(scored.row_indices), key, ["label", *names])
        dataset = scored.take(np.isin(scored.row_indices, distinct_rows))
    if has_patients and not encounter:
        _reject_frequent_rows(dataset)
    negative_count = len(dataset) - dataset.event_count
    if min(dataset.event_count, negative_count) < MIN_ROWS_PER_CLASS:
        raise UserError(
            f"Of the rows with both a label and a score, {dataset.event_count:,} have label 1 and "
            f"{negative_count:,} have label 0. At least {MIN_ROWS_PER_CLASS} of each are needed, and 100 "
            "for a reliable result."
        )
    scores, scale_notes, warnings = [], [], []
    for name, (all_values, has_percent_signs) in parsed_columns.items():
        values = all_values[dataset.row_indices]
        score_scale = scale or ("percent" if has_percent_signs else _infer_scale(name, values))
        scores.append(score := _build_score(name, values, score_scale, lower_is_riskier))
        scale_notes.append(f"'{name}' was read as {_SCALE_DESCRIPTIONS[score_scale]}.")
        prefix = f"'{name}': " if len(parsed_columns) > 1 else ""
        warnings += [
            prefix + warning
            for warning in _find_score_warnings(metrics.compute_auc(dataset.label, score.values), score)
        ]
    if unscored_count := len(labelled) - len(scored):
        predicate = "have no score" if len(parsed_columns) == 1 else "lack one of the scores"
        notes.append(f"{unscored_count:,} of {len(labelled):,} labelled rows {predicate}, and are left out.")
    subsets = {"With a score": scored}
    if repeat_count := len(scored) - len(dataset):
        notes.append(f"{repeat_count:,} rows repeat an encounter and its score, and are left out.")
        subsets["One row for each encounter"] = dataset
    baselines = descriptive_stats.get_baseline_scores(dataset, program)
    return ReportData(
        program=program,
        site=site,
        held_out=descriptive_stats.build_test_set(dataset, site.zone),
        scores=[
            *scores,
            *(
                baseline
                for baseline in baselines
                if not any(_is_baseline_column(baseline, name) for name in parsed_columns)
            ),
        ],
        selected=scores[0].name,
        simulated=descriptive_stats.is_simulated(dataset),
        rows_per_week=per_week or descriptive_stats.compute_rows_per_week(dataset, site),
        flow=descriptive_stats.build_cohort_flow(labelled, **subsets),
        cohort_label=dataset.label,
        covariates=descriptive_stats.collect_covariates(dataset),
        limits=scale_notes + notes + warnings,
    )


def _find_encounter_column(table: pl.DataFrame) -> str | None:
    """Return the name of a non-empty encounter id column, preferring `encounter`, or None."""
    matches = [name for name in table.columns if _ENCOUNTER_ID.fullmatch(name) and table[name].count()]
    return "encounter" if "encounter" in matches else next(iter(matches), None)


def _reject_frequent_rows(dataset: Dataset) -> None:
    """Raise `UserError` if too many rows look like repeated scores of the same encounter.

    Without encounter ids, a score that is logged hourly or daily can be detected only from the rows' times.
    """
    if dataset.as_of is None:
        repeat_count = len(dataset) - dataset.table[dataset.row_indices].n_unique()
        pattern = "are copies of another row"
    else:  # The dataset is sorted by patient and time. The extra hour allows for daylight saving time.
        repeat_count = int(((np.diff(dataset.patient) == 0) & (np.diff(dataset.as_of) <= DAY + HOUR)).sum())
        pattern = "follow the same patient's previous row within a day"
    if repeat_count > _MAX_REPEAT_SHARE * len(dataset):
        raise UserError(
            f"{repeat_count:,} of {len(dataset):,} rows {pattern}, so encounters would be counted more than "
            "once. Keep one row for each encounter, or add a column 'encounter'."
        )


def _map_to_lowercase(names: list[str]) -> dict[str, str]:
    """Map each of `names` to lower case, except names that would then collide."""
    counts = Counter(name.lower() for name in names)
    return {name: name.lower() for name in names if counts[name.lower()] == 1}


def _find_score_column(table: pl.DataFrame, column: str) -> str:
    """Return the table's spelling of `column`. Raises `UserError` if it is reserved or absent."""
    column = column if column in table.columns else column.strip().lower()
    if column in RESERVED_COLUMNS:
        raise UserError(f"'{column}' is a reserved column, not a score.")
    if column not in table.columns:
        raise UserError(f"The table has no column '{column}': {format_suggestion(column, table.columns)}")
    return column


def _parse_score_column(values: pl.Series) -> tuple[FloatArray, bool]:
    """Return `values` as numbers, and whether they were written with percent signs."""
    has_percent_signs = values.dtype == pl.String and bool(values.str.ends_with("%").any())
    if has_percent_signs:
        if (values.str.contains(r"\d$")).any():
            raise UserError(
                f"In column '{values.name}' some numbers end in % and some do not. Write them all alike."
            )
        # A percentage is below 1,000, so a comma can only be a decimal separator.
        stripped = values.str.strip_suffix("%").str.strip_chars().str.replace(",", ".", literal=True)
        values = parse_numeric_columns(stripped.to_frame(), keep_text=()).to_series()
    require_numeric_column(values)
    return values.to_numpy(), has_percent_signs


def _infer_scale(column: str, values: FloatArray) -> Scale:
    """Infer a score's scale from its column name and values.

    A range of 0 to 100 could be points, so that alone does not imply percentages.
    """
    if _PERCENT_NAME_PATTERN.search(column):
        return "percent"
    fractional = ((values > 0) & (values < 1)).any()
    is_risk = fractional and values.min() >= 0 and values.max() <= 1 and not _RANK_NAME_PATTERN.search(column)
    return "probability" if is_risk else "points"


def _build_score(column: str, values: FloatArray, scale: Scale, lower_is_riskier: bool) -> Score:
    """Convert `values` to a `Score` in which higher is riskier. Raises `UserError` if outside `scale`."""
    if scale == "points":
        ranked = -values if lower_is_riskier else values
        return Score(name=column, title=column, values=ranked, is_probability=False, negated=lower_is_riskier)
    if values.min() < 0 or values.max() > _SCALE_MAXIMUMS[scale]:
        raise UserError(
            f"As {scale}, '{column}' must lie from 0 to {_SCALE_MAXIMUMS[scale]}, but it does not. "
            "Correct it (a missing score is an empty cell), or pass another --scale."
        )
    risks = values / _SCALE_MAXIMUMS[scale]
    return Score(name=column, title=column, values=1 - risks if lower_is_riskier else risks)


def _is_baseline_column(baseline: Score, column: str) -> bool:
    """Return whether `column` is the column that `baseline` is read from."""
    return column.lower() in (baseline.name, f"{baseline.name}_score")


def _find_score_warnings(auc: float, score: Score) -> list[str]:
    """Return a warning if `score` is constant, inverted or implausibly accurate."""
    if not np.ptp(score.values):
        return ["Every row has the same score."]
    if auc < 0.45:
        return ["It ranks patients the wrong way round. Check whether --lower-is-riskier applies."]
    if auc > 0.97:
        return ["It is almost never wrong, which usually means that it was made after the outcome was known."]
    return []
