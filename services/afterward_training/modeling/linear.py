"""Logistic regression with an elastic-net penalty."""

from dataclasses import replace

import numpy as np
from scipy.optimize import Bounds, minimize

from afterward.models.arrays import FloatArray, IntArray, Matrix, expit, logit
from afterward.models.predictors.linear import LinearPredictor, LinearTerms
from afterward_training.dataset import compute_quantiles, find_binary_columns
from afterward_training.modeling.algorithm import Algorithm, Hyperparameters

_MAX_SAMPLE_ROWS = 20_000
"""Enough rows to estimate clipping bounds and spline knots."""
_FLAG_STANDARD_DEVIATION = 0.4
"""All 0/1 terms share one scale, so that a rare one is shrunk more than a frequent one."""


def _build_terms(x: Matrix, spline_scale: float) -> tuple[LinearTerms, FloatArray]:
    """Return the linear, missing-indicator and spline terms for `x`, and a scale factor for each.

    A larger factor penalizes the term less. `spline_scale` is the relative factor of the spline terms, and 0
    omits them.
    """
    x = x[:: 1 + len(x) // _MAX_SAMPLE_ROWS]
    low, lower_knot, median, upper_knot, high = compute_quantiles(x, [0.005, 0.2, 0.5, 0.8, 0.995])
    is_flag, zero = find_binary_columns(x), np.zeros(x.shape[1], dtype=np.float32)
    low, high = np.where(is_flag, zero, low), np.where(is_flag, zero + 1, high)
    # One tuple per kind of term (linear, missing indicator, lower spline, upper spline): the columns that
    # get it, its lower and upper bounds, its fill value and its relative scale.
    is_applicable, lows, highs, fill_values, relative_scales = map(
        np.array,
        zip(
            (high > low, low, high, median, zero + 1),
            (np.isnan(x).mean(axis=0) > 0.01, zero, zero, zero + 1, zero + 0.5),
            (
                ~is_flag & (low < lower_knot) & (lower_knot < high),
                low,
                lower_knot,
                lower_knot,
                zero + spline_scale,
            ),
            (
                ~is_flag & (low < upper_knot) & (upper_knot < high),
                upper_knot,
                high,
                upper_knot,
                zero + spline_scale,
            ),
            strict=True,
        ),
    )
    is_used = is_applicable & relative_scales.astype(bool)
    low, relative_scale = lows[is_used], relative_scales[is_used]
    terms = LinearTerms(np.nonzero(is_used)[1], low, highs[is_used], fill_values[is_used], np.zeros_like(low))
    values = terms.transform(x)
    deviation = np.where(
        find_binary_columns(values), _FLAG_STANDARD_DEVIATION, values.std(axis=0, dtype=np.float64)
    )
    centre = values.mean(axis=0, dtype=np.float64).astype(np.float32)
    return replace(terms, centre=centre), relative_scale / np.where(deviation > 0, deviation, np.inf)


def _fit_elastic_net(design: Matrix, label: IntArray, ridge: float, lasso: float) -> tuple[FloatArray, float]:
    """Return the weights and intercept of a logistic regression with `ridge` and `lasso` penalties.

    Each weight is the difference of two non-negative parts, which makes the L1 penalty differentiable.
    """
    row_count, term_count = design.shape

    def compute_loss_and_gradient(parameters: FloatArray) -> tuple[float, FloatArray]:
        weights = parameters[:term_count] - parameters[term_count:-1]
        log_odds = (design @ weights.astype(np.float32)).astype(np.float64) + parameters[-1]
        error = (expit(log_odds) - label) / row_count
        gradient = error.astype(np.float32) @ design + ridge * weights
        log_loss = np.logaddexp(0, (1 - 2 * label) * log_odds).mean()
        penalty = ridge * weights @ weights / 2 + lasso * parameters[:-1].sum()
        return float(log_loss + penalty), np.concatenate([lasso + gradient, lasso - gradient, [error.sum()]])

    start = np.append(np.zeros(2 * term_count), logit(np.asarray(label.mean())))
    bounds = Bounds(np.append(np.zeros(2 * term_count), -np.inf), np.inf)
    options = {"maxiter": 200, "maxcor": 5, "ftol": 1e-7, "gtol": 2e-5}
    parameters = minimize(
        compute_loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    ).x
    return parameters[:term_count] - parameters[term_count:-1], float(parameters[-1])


def _train_linear_model(
    x: Matrix, label: IntArray, hyperparameters: Hyperparameters, seed: int
) -> LinearPredictor:
    """Fit a penalized logistic regression, and drop the terms whose weight is zero."""
    terms, scale_factors = _build_terms(x, hyperparameters.get("bends", 0))
    design = terms.transform(x)
    design *= scale_factors.astype(np.float32)
    # In units of a weight's sampling error, so that one hyperparameter range suits every dataset.
    information = label.var()
    ridge = hyperparameters["ridge"] / len(label)
    lasso = hyperparameters.get("lasso", 0) * np.sqrt(information / len(label))
    weights, intercept = _fit_elastic_net(design, label, ridge, float(lasso))
    nonzero_indices = np.flatnonzero(weights)
    terms = LinearTerms(**{name: values[nonzero_indices] for name, values in vars(terms).items()})
    return LinearPredictor(terms, (weights * scale_factors)[nonzero_indices], intercept)


_RIDGE_PENALTIES = (1, 10, 30, 100, 300, 1000, 3000)
_LASSO_PENALTIES = (0, 0.25, 0.5, 0.75, 1.1, 1.5, 2.2)

LOGISTIC = Algorithm(
    name="logistic",
    title="Logistic regression",
    space={"ridge": _RIDGE_PENALTIES},
    start={"ridge": 100},
    train=_train_linear_model,
    complexity=1,
)
ELASTIC_NET = replace(
    LOGISTIC,
    name="elastic-net",
    title="Elastic net",
    space={"lasso": _LASSO_PENALTIES, "ridge": _RIDGE_PENALTIES},
    start={"lasso": 1.1, "ridge": 30},
)
LINEAR = replace(
    ELASTIC_NET,
    name="linear",
    title="Regularised linear model",
    space={**ELASTIC_NET.space, "bends": (0, 0.6, 1)},
    start={**ELASTIC_NET.start, "bends": 0.6},
)
"""The elastic net with knots at each input's 20th and 80th percentiles, since risk is often in the tails."""
