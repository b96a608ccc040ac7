"""The schema of `manifest.json`. Field names are its keys. Reading it needs no numerical library."""

from msgspec import Struct

MODEL_FORMAT = 2
"""Format 2 added the evidence for promotion, feature definitions and training row digests."""


class ModelInput(Struct, frozen=True, kw_only=True):
    """One input of a model, with statistics from its training data."""

    name: str
    unit: str | None = None
    in_other_unit: bool = False
    """Whether the training values are incompatible with the unit or codes of rows built from FHIR."""
    span: tuple[float, float] | None = None
    """The minimum and maximum training value, rounded outwards to two significant figures."""
    categories: tuple[str, ...] | None = None
    """None for a number. Each category is one 0/1 column; any other value is 0 in all of them."""
    reliance: float = 0.0
    """Feature importance: this input's fraction of the model's mean absolute SHAP value."""
    presence: float = 1.0
    """The fraction of training rows in which it was not missing."""


class Calibration(Struct, frozen=True):
    """Calibrated log-odds are `intercept + slope * log-odds`."""

    intercept: float = 0.0
    slope: float = 1.0


class VersionComparison(Struct, frozen=True, kw_only=True):
    """A paired comparison on `rows` rows that neither version was trained on.

    `auc_lead` is this version's AUC minus the other's; `low` and `high` are its 95% confidence interval.
    """

    rows: int
    auc_lead: float
    low: float
    high: float


class Manifest(Struct, frozen=True, kw_only=True):
    """The metadata of a stored model version."""

    format: int = MODEL_FORMAT
    program: str
    version: str = ""
    """Assigned by `ModelRegistry.add_version`."""
    created: str
    method: str
    """The display title of the selected candidate."""
    inputs: tuple[ModelInput, ...]
    calibration: Calibration
    usual_rate: float | None
    """The outcome's base rate, if known."""
    simulated: bool
    """Trained on HTEST data."""
    validated_here: bool = False
    """The status when it was stored. `promotion.is_validated` returns the current status."""
    fingerprint: str
    """SHA-256 of the training table's labels and inputs."""
    seed: int = 0
    metrics: dict[str, float] = {}
    comparisons: dict[str, VersionComparison] = {}
    """Keyed by `promotion.get_comparison_key`, and "lace" for LACE."""
    concerns: tuple[str, ...] = ()
    """Evaluation results that block promotion."""
    recalibrates: str | None = None
    """The version whose predictor this version reuses."""
    is_lace: bool = False
    """Whether this is LACE, possibly recalibrated, which has no predictor files."""
    checksums: dict[str, str] = {}
    """SHA-256 of each predictor file, by its path in the version."""
    feature_definitions: dict[str, int] = {}
    """By input, the version of its definition in the rows used for training and evaluation."""
