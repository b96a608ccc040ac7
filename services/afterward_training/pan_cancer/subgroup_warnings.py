"""Find the cancers with a low or unmeasured AUC, and add warnings about them to assessments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from afterward.models.predictors.base import Predictor
from afterward.models.predictors.cancer_router import CancerRoute, CancerRouter
from afterward_training import metrics
from afterward_training.dataset import Dataset
from afterward_training.pan_cancer.cancers import CancerType, count_minority_patients_in_rows
from afterward_training.pan_cancer.per_cancer_models import MIN_DEATHS_TO_EVALUATE
from afterward_training.recipe_types import CrossValidationResult

WEAK_AUC = 0.75
"""The study's brain tumours reached 0.74, and its other cancers 0.81 to 0.90. Unlike average precision, AUC
does not depend on a cancer's mortality rate."""
NOT_EVALUATED_NOTE = (
    "The model could not be checked in this patient's kind of cancer: it is unrecorded or rare here."
)


@dataclass(frozen=True)
class SubgroupResult:
    """A candidate's validation AUC for one cancer type."""

    cancer: CancerType
    auc: float

    @property
    def is_weak(self) -> bool:
        return self.auc < WEAK_AUC


def evaluate_cancer_types(
    selected: CrossValidationResult, dataset: Dataset, cancers: Sequence[CancerType]
) -> list[SubgroupResult]:
    """Return the validation AUC of `selected` for each of `cancers` that has enough deaths."""
    log_odds, results = selected.log_odds[0], []
    for cancer in cancers:
        rows = cancer.get_row_mask(dataset) & ~np.isnan(log_odds)
        if count_minority_patients_in_rows(dataset, rows) >= MIN_DEATHS_TO_EVALUATE:
            results.append(SubgroupResult(cancer, metrics.compute_auc(dataset.label[rows], log_odds[rows])))
    return results


def format_low_auc_warning(weak_results: Sequence[SubgroupResult]) -> str:
    cancer_list = ", ".join(
        f"{result.cancer.title} (validation AUC {result.auc:.2f})" for result in weak_results
    )
    return f"The model does poorly in {cancer_list}. There, a low risk is little reassurance."


def to_cancer_router(predictor: Predictor) -> CancerRouter:
    """Return `predictor` if it is a `CancerRouter`, otherwise wrap it in one with no routes."""
    return predictor if isinstance(predictor, CancerRouter) else CancerRouter(predictor, [], {})


def make_note_annotator(
    dataset: Dataset, cancers: Sequence[CancerType]
) -> Callable[[CrossValidationResult, Predictor], Predictor]:
    """Return a `Proposal.annotate` callback that attaches notes for each cancer to a predictor.

    The notes say that the AUC is low, that a per-cancer model was used, or that the cancer was not evaluated.
    """

    def add_notes(selected: CrossValidationResult, predictor: Predictor) -> Predictor:
        if not cancers:
            return predictor
        router = to_cancer_router(predictor)
        routes, rescales = [], {route.column: route.rescale for route in router.routes}
        for result in evaluate_cancer_types(selected, dataset, cancers):
            column = result.cancer.column
            notes = [format_low_auc_warning([result])] if result.is_weak else []
            if column in rescales:
                notes.append(
                    f"The model for {result.cancer.title} was used, as it did better than the pooled one."
                )
            routes.append(CancerRoute(column, tuple(notes), rescales.get(column)))
        return replace(router, routes=routes, other_notes=(NOT_EVALUATED_NOTE,))

    return add_notes
