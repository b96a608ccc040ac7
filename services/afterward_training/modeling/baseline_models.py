"""Candidates that every recipe compares with its study's method: a regularised linear model and a blend."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from afterward.models.predictors.composite import Blend
from afterward_training.dataset import Dataset
from afterward_training.modeling.algorithm import Algorithm
from afterward_training.modeling.cross_validation import (
    cross_validate,
    extend_cross_validation,
    make_repeated_folds,
)
from afterward_training.modeling.hyperparameter_search import search_coordinates, tune_hyperparameters
from afterward_training.modeling.linear import LINEAR
from afterward_training.recipe_types import Candidate, CrossValidationResult, Folds, Proposal, TrainingContext


def tune_linear_baseline(context: TrainingContext, repeats: Sequence[Folds]) -> CrossValidationResult:
    """Tune the linear model on the first of `repeats`, and cross-validate it on all of them."""
    tuned = tune_hyperparameters(
        context, LINEAR, repeats[0], search_coordinates, 6 if context.options.quick else 14
    )
    return extend_cross_validation(context, tuned.validation, repeats)


def build_blend(
    linear: CrossValidationResult, others: Sequence[CrossValidationResult]
) -> CrossValidationResult:
    """Return a weighted mean of log-odds: half `linear`, and half divided equally among `others`.

    The weights are fixed, so the members' out-of-fold log-odds validate the blend without refitting.
    """
    members = [(0.5, linear), *((0.5 / len(others), member) for member in others)]

    def fit_blend(dataset: Dataset) -> Blend:
        return Blend([(weight, member.candidate.fit(dataset)) for weight, member in members])

    complexity = max(3, *(1 + member.candidate.complexity for member in others))
    names = [member.candidate.title.split(" (")[0] for _, member in members]
    title = "Blend of " + ", ".join(name[0].lower() + name[1:] for name in names)
    log_odds = sum(weight * np.array(member.log_odds) for weight, member in members)
    candidate = Candidate(name="blend", title=title, fit=fit_blend, complexity=complexity)
    return CrossValidationResult(candidate, linear.repeats, list(np.asarray(log_odds)))


def mark_as_study_method(result: CrossValidationResult) -> CrossValidationResult:
    return replace(result, candidate=replace(result.candidate, is_study=True))


def build_fixed_proposal(context: TrainingContext, algorithm: Algorithm) -> Proposal:
    """Return a proposal whose only candidate is `algorithm` with its default hyperparameters."""
    candidate = algorithm.build_candidate(seed=context.options.seed, is_study=True)
    return Proposal(eligible_candidates=[cross_validate(context, candidate, make_repeated_folds(context))])
