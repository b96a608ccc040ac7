"""Compare SHAP importance across the cancer models, and check it against permutation importance."""

from collections.abc import Mapping

import numpy as np

from afterward.models.arrays import FloatArray, IntArray
from afterward.models.encoding import get_input_offsets, sum_effects_by_input
from afterward.models.model import get_feature_label
from afterward.models.predictors.base import Predictor
from afterward_training import metrics
from afterward_training.dataset import Dataset
from afterward_training.formatting import format_percent
from afterward_training.report_data import ExtraSection, HeatMap, ReportTable, TableCell

_MAX_INPUTS = 20
_MAX_SHAP_ROWS = 1000
_MAX_PERMUTATION_ROWS = 10_000
_PERMUTATION_COUNT = 3


def build_importance_section(
    models: Mapping[str, Predictor], model_data: Mapping[str, tuple[list[int], Dataset]]
) -> ExtraSection:
    """Build the report section on the most important inputs of `models`.

    The pan-cancer model must be first in `models`. `model_data` has each model's column indices and held-out
    rows, by the same titles.
    """
    shares = {title: _compute_shap_shares(model, *model_data[title]) for title, model in models.items()}
    pan_cancer_title = next(iter(models))
    held_out, importance = model_data[pan_cancer_title][1], np.nan_to_num(shares[pan_cancer_title])
    top_indices = np.argsort(-importance, kind="stable")[
        : min(_MAX_INPUTS, max(1, np.count_nonzero(importance)))
    ]
    titles = [get_feature_label(held_out.inputs[index].name) for index in top_indices]
    heat_map = HeatMap(
        "Each input's share of a model's mean absolute SHAP value. A dash: filtered out, or no rows to "
        "measure on",
        titles,
        list(shares),
        100 * np.column_stack([model_shares[top_indices] for model_shares in shares.values()]),
        "Per cent",
    )
    decreases = _compute_permutation_importance(
        models[pan_cancer_title], held_out.sample(_MAX_PERMUTATION_ROWS), top_indices
    )
    rows: list[list[TableCell]] = [
        [title, format_percent(importance[index], 1), float(decrease)]
        for title, index, decrease in zip(titles, top_indices, decreases, strict=True)
    ]
    summary = (
        f"As a check on SHAP, each input was shuffled among the held-out contacts {_PERMUTATION_COUNT} "
        f'times. SHAP ranks "{titles[0]}" first, and shuffling "{titles[int(np.argmax(decreases))]}" '
        "costs the most."
    )
    header = ["Input", "Share of SHAP", "Average precision lost"]
    table = ReportTable("The pan-cancer XGBoost model with one input shuffled", header, rows)
    return ExtraSection("What the cancers have in common", [heat_map, summary, table])


def _compute_shap_shares(model: Predictor, columns: list[int], held_out: Dataset) -> FloatArray:
    """Return each input's share of the mean absolute SHAP value, or NaN if it is not in `columns`."""
    if not len(held_out):
        return np.full(len(held_out.inputs), np.nan)
    effects = sum_effects_by_input(held_out.inputs, model.explain(held_out.sample(_MAX_SHAP_ROWS).x))
    importance, used_inputs = (
        np.abs(effects).mean(axis=0),
        {held_out.columns[index].input for index in columns},
    )
    return np.where(
        [model_input.name in used_inputs for model_input in held_out.inputs],
        importance / (importance.sum() or 1),
        np.nan,
    )


def _compute_permutation_importance(
    model: Predictor, held_out: Dataset, input_indices: IntArray
) -> FloatArray:
    """Return the mean decrease in average precision when each of `input_indices` is permuted."""
    offsets = [*get_input_offsets(held_out.inputs), held_out.x.shape[1]]
    rng, x, decreases = np.random.default_rng(0), held_out.x.copy(), np.zeros(len(input_indices))
    baseline_precision = metrics.compute_average_precision(held_out.label, model.predict_log_odds(x))
    for index, input_index in enumerate(input_indices):
        columns = slice(offsets[input_index], offsets[input_index + 1])
        for _ in range(_PERMUTATION_COUNT):
            x[:, columns] = held_out.x[rng.permutation(len(x)), columns]
            decreases[index] += (
                baseline_precision
                - metrics.compute_average_precision(held_out.label, model.predict_log_odds(x))
            ) / _PERMUTATION_COUNT
        x[:, columns] = held_out.x[:, columns]
    return decreases
