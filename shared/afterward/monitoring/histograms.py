"""Additive histograms of assessments. The histogram of any month or subgroup is a sum of stored ones."""

from dataclasses import dataclass, field
from math import log, nan
from typing import Literal, NamedTuple
from zlib import compress, crc32, decompress

import numpy as np
from numpy.typing import NDArray

from afterward.events import FeatureRow
from afterward.features.registry import FEATURES
from afterward.terminology.analytes import ANALYTES

type FloatArray = NDArray[np.float64]
type ModelRole = Literal["serving", "silent", "beside", "alone"]
"""`silent` is a shadow risk and `beside` is the serving risk of the same prediction point. `alone` is a
shadow risk with no serving one. The values are stored."""

MONITORED_INPUTS = [
    name
    for name, feature in FEATURES.items()
    if feature.kind != "category" and (name.endswith("_last") or name.rpartition("_")[0] not in ANALYTES)
]
"""The features monitored for drift. A lab test's latest value represents all of its summary features."""

RISK_BINS = 240
_LOGIT_SPAN = 6.0
UNKNOWN_OUTCOME = 2
"""The outcome index of an assessment whose horizon is still open, or whose outcome cannot be known."""
_AGE_BANDS = ((50, "Under 50"), (65, "50 to 64"), (80, "65 to 79"))


class HistogramKey(NamedTuple):
    program: str
    facility: str | None
    role: ModelRole
    model: str
    sex: str
    age: str


@dataclass
class RiskHistogram:
    """Counts and sums over a set of assessments.

    `LAYOUT` hashes the names and shapes of these fields, so renaming one invalidates the stored histograms.
    """

    risks: FloatArray = field(default_factory=lambda: np.zeros((2, 3, RISK_BINS)))
    """Assessment counts by intervention, outcome and risk bin (see `get_risk_bin`)."""
    expected: FloatArray = field(default_factory=lambda: np.zeros((2, 3, RISK_BINS)))
    """The sum of those risks."""
    inputs: FloatArray = field(default_factory=lambda: np.zeros((3, len(MONITORED_INPUTS))))
    """For each input: how many have it, their sum, and their sum of squares."""
    days: FloatArray = field(default_factory=lambda: np.zeros((2, 31)))
    """For each day of the month: assessments, and those at or over their threshold."""
    marks: FloatArray = field(default_factory=lambda: np.zeros(3))
    """How many lack a main input, have too little data, and are simulated."""

    def add(self, other: RiskHistogram) -> None:
        for name, array in vars(self).items():
            array += getattr(other, name)

    def add_inputs(self, row: FeatureRow) -> None:
        """Add the values that `row` has for `MONITORED_INPUTS` to their counts, sums and sums of squares."""
        values = np.array([row.get(name, nan) for name in MONITORED_INPUTS], dtype=float)
        present = values == values
        values[~present] = 0
        self.inputs += (present, values, values * values)

    @property
    def size(self) -> int:
        return int(self.days[0].sum())

    def pack(self) -> bytes:
        """Serialize all arrays, in field order, as compressed little-endian doubles."""
        flat = np.concatenate([array.ravel() for array in vars(self).values()])
        return compress(flat.astype("<f8").tobytes())

    @classmethod
    def unpack(cls, packed: bytes) -> RiskHistogram:
        """Deserialize the output of `pack`."""
        histogram, flat = cls(), np.frombuffer(decompress(packed), "<f8")
        for array in vars(histogram).values():
            array += flat[: array.size].reshape(array.shape)
            flat = flat[array.size :]
        return histogram


_FIELD_SHAPES = [(name, array.shape) for name, array in vars(RiskHistogram()).items()]
LAYOUT = f"{crc32(repr((MONITORED_INPUTS, _FIELD_SHAPES)).encode()):x}"
"""A checksum of the storage format. Histograms stored with another layout are ignored and recomputed."""


def get_risk_bin(probability: float) -> int:
    """Return the bin index of `probability`.

    The bins are uniform in log odds, so that rare outcomes are ranked as finely as common ones.
    """
    clipped = min(max(probability, 1e-9), 1 - 1e-9)
    fraction = (log(clipped / (1 - clipped)) + _LOGIT_SPAN) / (2 * _LOGIT_SPAN)
    return min(max(int(fraction * RISK_BINS), 0), RISK_BINS - 1)


def get_age_band(age: float | str | None) -> str:
    if not isinstance(age, int | float):
        return "Unknown"
    return next((name for limit, name in _AGE_BANDS if age < limit), "80 and over")
