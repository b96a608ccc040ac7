"""The study's method and its ablations, as candidates for cross-validation."""

from collections.abc import Callable
from dataclasses import replace
from hashlib import sha256

from afterward.models.predictors.dynamic_selection import DynamicSelection
from afterward_training.dataset import Dataset
from afterward_training.dynamic_selection.algorithms import ALGORITHMS
from afterward_training.dynamic_selection.meta_training import (
    PLAIN,
    MetaClassifierGrid,
    fit_dynamic_selection,
)
from afterward_training.dynamic_selection.pool_fitting import FittedPool, PoolConfig, fit_pool
from afterward_training.recipe_types import Candidate

STUDY = "dynamic-selection"
WITHOUT_F6 = "without-f6"
META_DES = "meta-des"
_BAG_COUNT = 5
_COMPLEXITY = 4


class CandidateFactory:
    """Builds the dynamic selection candidates.

    Fitting a pool takes most of the time, so all candidates except plain META-DES share one pool per dataset.
    """

    def __init__(self, pool_config: PoolConfig, grid: MetaClassifierGrid) -> None:
        self._pool_config, self._grid = pool_config, grid
        self._fit_cache: dict[bytes, tuple[FittedPool, DynamicSelection]] = {}

    def build_study_candidate(self) -> Candidate:
        """Return the study's full method, with subgroups and meta-feature f6."""
        title = "Complication-aware dynamic selection"
        return replace(
            _make_candidate(STUDY, title, lambda dataset: self._fit_cached(dataset)[1]), is_study=True
        )

    def build_candidate_without_f6(self) -> Candidate:
        def fit(dataset: Dataset) -> DynamicSelection:
            return fit_dynamic_selection(
                self._fit_cached(dataset)[0], replace(self._grid, with_f6=False), self._pool_config.seed
            )

        return _make_candidate(WITHOUT_F6, "Dynamic selection without f6", fit)

    def build_meta_des_candidate(self) -> Candidate:
        """Return plain META-DES, whose pool is fitted on bootstrap samples instead of subgroups."""

        def fit(dataset: Dataset) -> DynamicSelection:
            return fit_dynamic_selection(
                fit_pool(dataset, replace(self._pool_config, bags=_BAG_COUNT)), PLAIN
            )

        return _make_candidate(META_DES, "Plain META-DES", fit)

    def build_single_algorithm_candidates(self) -> list[Candidate]:
        """Return one candidate per algorithm, fitted on all patients.

        These are the first members of the pool, in the order of `ALGORITHMS`.
        """

        def build_for_member(index: int, name: str) -> Candidate:
            key = "alone-" + name.lower().replace(" ", "-")
            return _make_candidate(
                key, f"Only {name}", lambda dataset: self._fit_cached(dataset)[1].limit_to_member(index)
            )

        return [build_for_member(index, name) for index, name in enumerate(ALGORITHMS)]

    def _fit_cached(self, dataset: Dataset) -> tuple[FittedPool, DynamicSelection]:
        """Return the pool and the full method fitted on `dataset`, cached by the dataset's content."""
        key = sha256(dataset.x.tobytes() + dataset.label.tobytes() + dataset.patient.tobytes()).digest()
        if key not in self._fit_cache:
            fitted_pool = fit_pool(dataset, self._pool_config)
            self._fit_cache[key] = (
                fitted_pool,
                fit_dynamic_selection(fitted_pool, self._grid, self._pool_config.seed),
            )
        return self._fit_cache[key]


def _make_candidate(name: str, title: str, fit: Callable[[Dataset], DynamicSelection]) -> Candidate:
    return Candidate(name=name, title=title, fit=fit, complexity=_COMPLEXITY)
