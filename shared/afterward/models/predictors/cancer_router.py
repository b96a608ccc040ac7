"""A pan-cancer predictor that routes some cancers to cancer-specific models, and adds notes for some."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec
import numpy as np

from afterward.models.arrays import BoolArray, FloatArray, Matrix
from afterward.models.manifest import Calibration
from afterward.models.predictors.base import Predictor, load_predictor, save_predictor


class CancerRoute(msgspec.Struct, frozen=True):
    """The handling of rows with 1 in `column`. Field names are the keys of `routes.json`."""

    column: int
    notes: tuple[str, ...] = ()
    rescale: Calibration | None = None
    """Maps the cancer-specific model's log-odds to the pooled model's scale. None without such a model."""


@dataclass
class CancerRouter(Predictor):
    """Predicts with the model of a row's first matching route that has one, and otherwise with `pooled`."""

    kind = "by-cancer"
    pooled: Predictor
    routes: list[CancerRoute]
    per_cancer: dict[int, Predictor]
    """The cancer-specific models, keyed by the route's column."""
    other_notes: tuple[str, ...] = ()
    """The notes for a row that matches no route."""

    def _route_rows(self, x: Matrix) -> Iterator[tuple[BoolArray, Predictor, Calibration]]:
        """Yield `(row_mask, predictor, rescale)` for each cancer-specific model that gets rows of `x`."""
        is_unrouted = np.ones(len(x), dtype=bool)
        for route in self.routes:
            if route.rescale is not None and (row_mask := is_unrouted & (x[:, route.column] == 1)).any():
                is_unrouted &= ~row_mask
                yield row_mask, self.per_cancer[route.column], route.rescale

    def predict_log_odds(self, x: Matrix) -> FloatArray:
        log_odds = np.array(self.pooled.predict_log_odds(x))
        for row_mask, predictor, rescale in self._route_rows(x):
            log_odds[row_mask] = rescale.intercept + rescale.slope * predictor.predict_log_odds(x[row_mask])
        return log_odds

    def explain(self, x: Matrix) -> FloatArray:
        effects = np.array(self.pooled.explain(x))
        for row_mask, predictor, rescale in self._route_rows(x):
            effects[row_mask] = rescale.slope * predictor.explain(x[row_mask])
        return effects

    def get_notes(self, x: Matrix) -> list[tuple[str, ...]]:
        return [
            tuple(note for index in np.flatnonzero(route_mask) for note in self.routes[index].notes)
            if route_mask.any()
            else self.other_notes
            for route_mask in x[:, [route.column for route in self.routes]] == 1
        ]

    def write(self, directory: Path) -> None:
        (directory / "routes.json").write_bytes(msgspec.json.encode([self.routes, self.other_notes]))
        save_predictor(self.pooled, directory / "pooled")
        for column, predictor in self.per_cancer.items():
            save_predictor(predictor, directory / str(column))

    @classmethod
    def read(cls, directory: Path) -> Self:
        routes_json = (directory / "routes.json").read_bytes()
        routes, other_notes = msgspec.json.decode(routes_json, type=tuple[list[CancerRoute], tuple[str, ...]])
        per_cancer = {
            route.column: load_predictor(directory / str(route.column))
            for route in routes
            if route.rescale is not None
        }
        return cls(load_predictor(directory / "pooled"), routes, per_cancer, other_notes)
