"""The section on feature importance, by SHAP values."""

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure as Canvas
from scipy.stats import rankdata

from afterward.models.arrays import FloatArray, IntArray
from afterward_training.report import plots
from afterward_training.report.analysis import ReportAnalysis
from afterward_training.report.blocks import Block, Figure, FigureRow, ReportSection
from afterward_training.report_data import ShapValues

_MAX_INPUTS = 20
_MAX_DOTS = 300
_SHADE_COUNT = 7


def build_section(analysis: ReportAnalysis) -> ReportSection:
    """Return the feature importance section, which is empty if the score has no SHAP values."""
    title, shap = "Feature importance", analysis.report_data.shap
    if shap is None or not shap.effects.any():
        return ReportSection(title, [])
    importance = np.abs(shap.effects).mean(axis=0)
    top_indices = np.argsort(-importance, kind="stable")[: min(_MAX_INPUTS, np.count_nonzero(importance))]
    blocks: list[Block] = [
        "These inputs affect the predicted risk most. They are associations, not causes: changing a value "
        "need not change what happens to a patient.",
        FigureRow([_plot_shap_values(shap, top_indices, importance[top_indices])]),
    ]
    json_metrics = [
        {"input": shap.titles[column], "mean_absolute_shap": importance[column]} for column in top_indices
    ]
    return ReportSection(title, blocks, {"importance": json_metrics})


def _plot_shap_values(shap: ShapValues, top_indices: IntArray, importance: FloatArray) -> Figure:
    """Plot the mean absolute SHAP value `importance` of the inputs `top_indices`, beside a beeswarm plot."""
    height_inches = 0.75 + 0.22 * len(top_indices)
    canvas = Canvas(figsize=(8.6, height_inches))
    bottom, height = 0.5 / height_inches, 1 - 0.55 / height_inches
    bars = canvas.add_axes((0.40, bottom, 0.15, height), xlabel="Mean |SHAP value|")
    swarm = canvas.add_axes((0.58, bottom, 0.40, height), xlabel="Effect on the risk (SHAP value, log-odds)")
    y_positions = np.arange(len(top_indices))
    bars.barh(y_positions, importance, height=0.65, color=plots.SELECTED_MODEL_STYLE["color"])
    bars.set_yticks(y_positions, [plots.truncate_label(shap.titles[column], 56) for column in top_indices])
    bars.grid(axis="y", visible=False)
    effects, values = shap.effects[:_MAX_DOTS, top_indices], shap.values[:_MAX_DOTS, top_indices]
    rank = rankdata(values, axis=0, nan_policy="omit")
    rank -= np.fmin.reduce(rank)
    shade = np.nan_to_num(
        np.rint(rank / np.fmax(np.fmax.reduce(rank), 1) * (_SHADE_COUNT - 1)), nan=_SHADE_COUNT
    )
    jittered_y = y_positions + np.random.default_rng(0).triangular(-0.38, 0, 0.38, effects.shape)
    colours = [*colormaps["coolwarm"](np.linspace(0, 1, _SHADE_COUNT)), "#777777"]
    # Draw missing values first and extreme values last, so that the extremes are on top.
    for shade_index in (
        _SHADE_COUNT,
        *sorted(range(_SHADE_COUNT), key=lambda shade_index: abs(shade_index - _SHADE_COUNT // 2)),
    ):
        dots = shade == shade_index
        swarm.plot(
            effects[dots],
            jittered_y[dots],
            ".",
            markersize=4.5,
            markeredgewidth=0,
            color=colours[shade_index],
        )
    swarm.axvline(0, color="#777777", linewidth=0.8)
    swarm.set_yticks([])
    swarm.spines["left"].set_visible(False)
    for axes in (bars, swarm):
        axes.set_ylim(len(top_indices) - 0.4, -0.6)
    caption = (
        "SHAP values. Each dot is a held-out row; to the right, the input raised its risk. Red is a high "
        "value or a yes, blue a low value or a no, and dark grey a missing value or a category."
    )
    return plots.render_figure(bars, caption)
