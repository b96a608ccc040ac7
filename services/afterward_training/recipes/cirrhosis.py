"""The cirrhosis study's recipe: dynamic classifier selection by complications and comorbidities."""

from dataclasses import replace

from afterward_training.dynamic_selection.candidates import CandidateFactory
from afterward_training.dynamic_selection.diagnoses import find_diagnosis_columns
from afterward_training.dynamic_selection.meta_training import FIXED, MetaClassifierGrid
from afterward_training.dynamic_selection.pool_fitting import PoolConfig
from afterward_training.dynamic_selection.report_sections import build_meld_scores, build_report_extras
from afterward_training.modeling.baseline_models import build_blend, tune_linear_baseline
from afterward_training.modeling.cross_validation import cross_validate, make_repeated_folds
from afterward_training.modeling.trees import EXTRA_TREES, LIGHTGBM
from afterward_training.recipe_types import Proposal, TrainingContext


def build_study_candidates(context: TrainingContext) -> CandidateFactory:
    """Return the factory of dynamic-selection candidates, sized for a fixed, quick or full run."""
    options = context.options
    pool_config = PoolConfig(
        diagnoses=find_diagnosis_columns(context.dataset, options.diagnoses), seed=options.seed
    )
    if options.fixed:
        return CandidateFactory(replace(pool_config, rules=3, trees=10, inner_folds=2), FIXED)
    if options.quick:
        return CandidateFactory(
            replace(pool_config, rules=6, trees=15), MetaClassifierGrid(neighbours=(7, 15))
        )
    return CandidateFactory(pool_config, MetaClassifierGrid())


def propose_candidates(context: TrainingContext) -> Proposal:
    """Cross-validate dynamic selection, its ablations, a linear model and a blend."""
    factory, repeats = build_study_candidates(context), make_repeated_folds(context)
    study_method = cross_validate(context, factory.build_study_candidate(), repeats)
    if context.options.fixed:
        return Proposal(eligible_candidates=[study_method])

    reference_candidates = [
        factory.build_candidate_without_f6(),
        factory.build_meta_des_candidate(),
        *factory.build_single_algorithm_candidates(),
    ]
    references = [cross_validate(context, candidate, repeats) for candidate in reference_candidates]
    linear = tune_linear_baseline(context, repeats)
    trees = [
        cross_validate(context, algorithm.build_candidate(seed=context.options.seed), repeats)
        for algorithm in (LIGHTGBM, EXTRA_TREES)
    ]
    eligible = [study_method, linear, build_blend(linear, trees)]
    return Proposal(
        eligible_candidates=eligible,
        reference_candidates=references,
        build_report_extras=lambda result: build_report_extras(
            context.dataset, [*eligible, *references], result
        ),
        build_baselines=build_meld_scores,
    )
