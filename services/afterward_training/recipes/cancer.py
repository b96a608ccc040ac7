"""The cancer study's recipe: for each of five algorithms, tune, select features and tune again."""

from dataclasses import dataclass, replace

from afterward_training.modeling.algorithm import Algorithm, ColumnSelector, Hyperparameters
from afterward_training.modeling.baseline_models import (
    build_blend,
    build_fixed_proposal,
    mark_as_study_method,
    tune_linear_baseline,
)
from afterward_training.modeling.cross_validation import (
    cross_validate,
    extend_cross_validation,
    make_repeated_folds,
)
from afterward_training.modeling.feature_elimination import eliminate_features
from afterward_training.modeling.filters import select_informative_columns
from afterward_training.modeling.hyperparameter_search import (
    TuningResult,
    search_coordinates,
    search_with_ngopt,
    tune_hyperparameters,
)
from afterward_training.modeling.linear import LOGISTIC
from afterward_training.modeling.trees import EXTRA_TREES, HIST_BOOSTING, LIGHTGBM, RANDOM_FOREST
from afterward_training.recipe_types import Folds, Proposal, ReportExtras, TrainingContext
from afterward_training.report_data import ExtraSection, ReportTable, TableCell

ALGORITHMS = (LOGISTIC, RANDOM_FOREST, LIGHTGBM, EXTRA_TREES, HIST_BOOSTING)


@dataclass(frozen=True)
class SearchBudget:
    """Limits on the hyperparameter searches and the feature elimination of one algorithm."""

    trial_count: int
    """Trials in each of the two searches."""
    max_elimination_rounds: int
    hyperparameter_overrides: Hyperparameters


FULL_BUDGET = SearchBudget(trial_count=6, max_elimination_rounds=5, hyperparameter_overrides={})
QUICK_BUDGET = SearchBudget(
    trial_count=2, max_elimination_rounds=2, hyperparameter_overrides={"trees": 30, "rate": 0.1}
)


@dataclass(frozen=True)
class FeatureSelectionResult:
    """One algorithm's column selector, and the result of tuning it on those columns."""

    columns: ColumnSelector
    tuned: TuningResult


def propose_candidates(context: TrainingContext) -> Proposal:
    """Cross-validate the study's best algorithm, a linear model, LightGBM on all columns, and a blend."""
    if context.options.fixed:
        return build_fixed_proposal(context, LIGHTGBM)
    repeats = make_repeated_folds(context, 10)
    filtered_columns = select_informative_columns(context.dataset)
    results = [
        _tune_with_feature_selection(context, algorithm, filtered_columns, repeats[0])
        for algorithm in ALGORITHMS
    ]
    best, *others = sorted(results, key=lambda result: result.tuned.loss)
    study_method = mark_as_study_method(extend_cross_validation(context, best.tuned.validation, repeats))

    # The study's filters drop rare diagnoses and rarely ordered tests, so the baselines get every column.
    linear = tune_linear_baseline(context, repeats)
    unpruned = replace(LIGHTGBM, name="boosting", title="Gradient boosting (LightGBM, all columns)")
    trial_count = 2 if context.options.quick else 10
    tuned = tune_hyperparameters(context, unpruned, repeats[0], search_coordinates, trial_count)
    boosting = extend_cross_validation(context, tuned.validation, repeats)
    forest = cross_validate(context, RANDOM_FOREST.build_candidate(seed=context.options.seed), repeats)
    return Proposal(
        eligible_candidates=[study_method, linear, boosting, build_blend(linear, [boosting, forest])],
        reference_candidates=[result.tuned.validation for result in others],
        build_report_extras=lambda _: _build_report_extras(context, filtered_columns, [best, *others]),
    )


def _tune_with_feature_selection(
    context: TrainingContext, algorithm: Algorithm, filtered_columns: list[int], folds: Folds
) -> FeatureSelectionResult:
    """Tune `algorithm` on the `filtered` columns, eliminate features, and tune it again on the remainder."""
    budget = QUICK_BUDGET if context.options.quick else FULL_BUDGET
    overrides = budget.hyperparameter_overrides
    start = {name: overrides.get(name, value) for name, value in algorithm.start.items()}
    algorithm = replace(algorithm, start=start)
    first_search = tune_hyperparameters(
        context, algorithm, folds, search_with_ngopt, budget.trial_count, columns=lambda _: filtered_columns
    )
    columns, _ = eliminate_features(
        context,
        algorithm,
        first_search.hyperparameters,
        filtered_columns,
        folds,
        budget.max_elimination_rounds,
    )
    # With the same seed, the second search would repeat the trials of the first.
    reseeded_context = replace(context, options=replace(context.options, seed=context.options.seed + 1))
    second_search = tune_hyperparameters(
        reseeded_context,
        algorithm,
        folds,
        search_with_ngopt,
        budget.trial_count,
        columns=columns,
        start=first_search.hyperparameters,
    )
    return FeatureSelectionResult(columns, second_search)


def _build_report_extras(
    context: TrainingContext, filtered_columns: list[int], results: list[FeatureSelectionResult]
) -> ReportExtras:
    """Build the report section with each algorithm's columns and hyperparameters. `results` is best first."""
    rows: list[list[TableCell]] = []
    for result in results:
        hyperparameters = ", ".join(
            f"{name.replace('_', ' ')} {value:g}" for name, value in result.tuned.hyperparameters.items()
        )
        column_count = len(result.columns(context.dataset))
        rows.append([result.tuned.validation.candidate.title, column_count, hyperparameters])
    table = ReportTable(
        "The study's five algorithms after the second search, best first",
        ["Algorithm", "Columns kept", "Hyperparameters"],
        rows,
        marked_row=0,
    )
    method = (
        f"Of {len(context.dataset.columns)} columns, {len(filtered_columns)} passed the study's "
        "filters for constant and missing values. Each algorithm was tuned by NGOpt for "
        f"{context.options.objective or 'log-loss'}, pruned by SHAP rank at a correlation of 0.8, reduced by "
        "recursive elimination, and tuned again."
    )
    return ReportExtras(sections=[ExtraSection("The cancer study's method", [method, table])])
