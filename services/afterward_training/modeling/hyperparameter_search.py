"""Hyperparameter search, evaluated by cross-validation by patient."""

import warnings
from collections.abc import Callable, Generator
from dataclasses import dataclass

import numpy as np
lazy import nevergrad
lazy import optuna

from afterward.models.arrays import FloatArray, IntArray, expit
from afterward_training import metrics
from afterward_training.modeling.algorithm import Algorithm, ColumnSelector, Hyperparameters, SearchSpace
from afterward_training.modeling.cross_validation import predict_out_of_fold
from afterward_training.recipe_types import CrossValidationResult, Folds, Objective, TrainingContext

type Trials = Generator[Hyperparameters, float]
"""Yields hyperparameters, beginning with the start values, and is sent the loss of each."""
type Searcher = Callable[[SearchSpace, Hyperparameters, int, int], Trials]
"""Called with the search space, the start values, the trial budget and a seed."""

_MAX_DUPLICATE_PROPOSALS = 30
"""A search ends after this many consecutive proposals that were already evaluated."""


@dataclass(frozen=True)
class TuningResult:
    """A set of hyperparameters with its cross-validation result and loss."""

    hyperparameters: Hyperparameters
    validation: CrossValidationResult
    loss: float


def compute_loss(objective: Objective, label: IntArray, log_odds: FloatArray) -> float:
    """Return the value of `objective`, signed so that lower is better. Rows with NaN log-odds are ignored."""
    is_validated = ~np.isnan(log_odds)
    label, risk = label[is_validated], expit(log_odds[is_validated])
    if objective == "f2":
        flagged = risk >= metrics.find_youden_cutoff(label, risk)
        return -metrics.ConfusionMatrix.from_predictions(label, flagged).compute_f_score(2)
    if objective == "average-precision":
        return -metrics.compute_average_precision(label, risk)
    return metrics.compute_log_loss(label, risk)


def tune_hyperparameters(
    context: TrainingContext,
    algorithm: Algorithm,
    folds: Folds,
    searcher: Searcher,
    budget: int,
    *,
    objective: Objective = "log-loss",
    columns: ColumnSelector | None = None,
    start: Hyperparameters | None = None,
) -> TuningResult:
    """Evaluate at most `budget` distinct sets of hyperparameters and return the one with the lowest loss.

    `context.options.objective`, if set, overrides `objective`. `start` overrides the algorithm's defaults.
    """
    start, seed = {**algorithm.start, **(start or {})}, context.options.seed
    results: dict[tuple[float, ...], TuningResult] = {}

    def make_key(hyperparameters: Hyperparameters) -> tuple[float, ...]:
        return tuple(hyperparameters[name] for name in algorithm.space)

    def get_cached_loss(hyperparameters: Hyperparameters) -> float | None:
        result = results.get(make_key(hyperparameters))
        return result.loss if result else None

    trials = searcher(algorithm.space, {name: start[name] for name in algorithm.space}, budget, seed)
    hyperparameters: Hyperparameters | None = start
    if budget > 1:
        next(trials)
    for trial_index in context.progress.track(range(budget), f"Searching: {algorithm.title}"):
        if hyperparameters is None:
            continue
        hyperparameters = {**start, **hyperparameters}
        candidate = algorithm.build_candidate(hyperparameters, seed, columns)
        log_odds = predict_out_of_fold(candidate.fit, context.dataset, folds)
        loss = compute_loss(context.options.objective or objective, context.dataset.label, log_odds)
        results[make_key(hyperparameters)] = TuningResult(
            hyperparameters, CrossValidationResult(candidate, [folds], [log_odds]), loss
        )
        if trial_index + 1 < budget:
            hyperparameters = _get_next_proposal(trials, loss, get_cached_loss)
    trials.close()
    return min(results.values(), key=lambda tuned: tuned.loss)


def _get_next_proposal(
    trials: Trials, loss: float, get_cached_loss: Callable[[Hyperparameters], float | None]
) -> Hyperparameters | None:
    """Send `loss` to `trials` and return its next unevaluated proposal, or None if it only repeats."""
    for _ in range(_MAX_DUPLICATE_PROPOSALS):
        hyperparameters = trials.send(loss)
        if (cached_loss := get_cached_loss(hyperparameters)) is None:
            return hyperparameters
        loss = cached_loss
    return None


def search_with_ngopt(space: SearchSpace, start: Hyperparameters, budget: int, seed: int) -> Trials:
    """Yield trials from Nevergrad's NGOpt, which selects an optimizer for the space and the budget."""
    with warnings.catch_warnings(action="ignore"):
        parametrization = nevergrad.p  # Resolves the lazy import, which emits warnings.

    # NGOpt samples around a parameter's initial value, so that is the middle of the range, not `start`.
    parameters = parametrization.Dict(
        **{
            name: parametrization.Scalar(len(values) // 2, lower=-0.49, upper=len(values) - 0.51)
            .set_mutation(sigma=len(values) / 3.5)
            .set_integer_casting()
            for name, values in space.items()
        }
    )
    parameters.random_state = np.random.RandomState(seed)
    optimizer = nevergrad.optimizers.NGOpt(parameters, budget=budget)
    optimizer.suggest({name: space[name].index(start[name]) for name in space})
    while True:
        trial = optimizer.ask()
        optimizer.tell(trial, (yield {name: space[name][index] for name, index in trial.value.items()}))


def search_with_tpe(space: SearchSpace, start: Hyperparameters, budget: int, seed: int) -> Trials:
    """Yield trials from Optuna's tree-structured Parzen estimator."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=budget // 3))
    study.enqueue_trial({name: space[name].index(start[name]) for name in space})
    while True:
        trial = study.ask()
        hyperparameters = {
            name: values[trial.suggest_int(name, 0, len(values) - 1)] for name, values in space.items()
        }
        study.tell(trial, (yield hyperparameters))


def search_coordinates(space: SearchSpace, start: Hyperparameters, budget: int, seed: int) -> Trials:
    """Yield trials by coordinate descent: step one hyperparameter at a time while the loss decreases.

    This suits a few hyperparameters with a smooth effect on the loss.
    """
    best, best_loss = dict(start), (yield start)
    while True:
        for name, values in space.items():
            index = values.index(best[name])
            for direction in (values[index + 1 :], values[:index][::-1]):
                for value in direction:
                    if (loss := (yield best | {name: value})) >= best_loss:
                        break
                    best, best_loss = best | {name: value}, loss
                if best[name] != values[index]:
                    break
