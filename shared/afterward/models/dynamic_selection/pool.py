"""The classifiers to choose from, each fitted on one subgroup."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec import Struct, json

from afterward.models.arrays import BoolArray, FloatArray, Matrix
from afterward.models.dynamic_selection.imputation import Imputer
from afterward.models.dynamic_selection.npz_io import read_arrays, write_arrays
from afterward.models.dynamic_selection.rules import SubgroupRule
from afterward.models.manifest import Calibration
from afterward.models.predictors.base import Predictor, load_predictor, save_predictor


class SubgroupPerformance(Struct, frozen=True):
    """A member's cross-validated performance on its subgroup's training stays, split by patient."""

    stays: int = 0
    events: int = 0
    auc: float = 0.5


class PoolMember(Struct, frozen=True):
    """The metadata of one classifier in the pool. Field names are the keys of `members.json`."""

    algorithm: str
    rule: SubgroupRule
    columns: tuple[int, ...]
    """Indices into the imputer's columns."""
    calibration: Calibration = Calibration()
    """Makes the log-odds of all members comparable."""
    record: SubgroupPerformance = SubgroupPerformance()


@dataclass
class ClassifierPool:
    """The fitted classifiers and their shared imputer. `predictors[i]` belongs to `members[i]`."""

    imputer: Imputer
    members: list[PoolMember]
    predictors: list[Predictor]

    def predict_log_odds(self, z: Matrix) -> FloatArray:
        """Return calibrated log-odds as rows by members, for the output `z` of `imputer.impute`."""
        z_by_columns = {columns: z[:, columns] for columns in {member.columns for member in self.members}}
        return np.column_stack(
            [
                member.calibration.intercept
                + member.calibration.slope * predictor.predict_log_odds(z_by_columns[member.columns])
                for member, predictor in zip(self.members, self.predictors, strict=True)
            ]
        )

    def get_eligibility_mask(self, x: Matrix) -> BoolArray:
        """Return a mask, rows by members, of whether each row of `x` is in the member's subgroup."""
        masks_by_rule = {rule: rule.match_rows(x) for rule in {member.rule for member in self.members}}
        return np.column_stack([masks_by_rule[member.rule] for member in self.members])

    def write(self, directory: Path) -> None:
        write_arrays(self.imputer, directory / "imputer.npz")
        (directory / "members.json").write_bytes(json.encode(self.members))
        for index, predictor in enumerate(self.predictors):
            save_predictor(predictor, directory / str(index))

    @classmethod
    def read(cls, directory: Path) -> ClassifierPool:
        members = json.decode((directory / "members.json").read_bytes(), type=list[PoolMember])
        predictors = [load_predictor(directory / str(index)) for index in range(len(members))]
        return cls(read_arrays(Imputer, directory / "imputer.npz"), members, predictors)
