"""The input of the report: plain data that contains no model."""

from dataclasses import dataclass, field
from typing import Literal

from afterward.models.arrays import FloatArray, IntArray
from afterward.programs.program import Program
from afterward.site_config.schema import Site

type TableCell = str | int | float | None


@dataclass(frozen=True)
class ReportTable:
    """A captioned table in the report."""

    caption: str
    header: list[str]
    rows: list[list[TableCell]]
    marked_row: int | None = None
    """The index of the row to highlight."""


@dataclass(frozen=True)
class HeatMap:
    """A captioned matrix of `measure`, shown as coloured cells."""

    caption: str
    row_names: list[str]
    column_names: list[str]
    values: FloatArray
    """Rows by columns. NaN is a cell that could not be measured."""
    measure: str


@dataclass(frozen=True)
class ExtraSection:
    """A section that a recipe adds to the report. A text block is one paragraph, never markup."""

    title: str
    blocks: list[str | ReportTable | HeatMap]
    warnings: list[str] = field(default_factory=list)
    """Warnings to show on the first page."""


@dataclass(frozen=True, kw_only=True)
class Score:
    """The values of one model or baseline for the held-out rows."""

    name: str
    title: str
    values: FloatArray
    """One for each held-out row. Only a baseline or a stored version can hold NaN."""
    role: Literal["study", "candidate", "baseline", "stored"] = "candidate"
    is_probability: bool = True
    """False for points, such as HOSPITAL's, which only rank."""
    negated: bool = False
    """Points on which lower is riskier are stored negated, and displayed on their original scale."""
    ranking: FloatArray | None = None
    """What AUC is computed from, if not `values`. Recalibrating by fold reorders rows; serving does not."""


@dataclass(frozen=True, kw_only=True)
class HeldOutSet:
    """The labels and patient attributes of the rows that the scores are evaluated on."""

    label: IntArray
    patient: IntArray
    """A sequential index, never an identifier."""
    as_of: FloatArray | None = None
    """Prediction times, as Unix timestamps."""
    audit: dict[str, list[str | None]] = field(default_factory=dict)
    """Each row's group by whichever of `sex`, `age` (in bands), `race` and `payer` the table has."""
    died: IntArray | None = None
    """1 where the patient died within the horizon, whatever the label."""
    days_to_death: FloatArray | None = None
    """Calendar days from the row to `meta_died_on`, NaN without one."""


@dataclass(frozen=True)
class FlowStep:
    """One step of the cohort flow: the rows that remain after a filter, or that are in one split."""

    title: str
    rows: int
    patients: int
    events: int


@dataclass(frozen=True, kw_only=True)
class Covariate:
    """A column of Table 1, over all labelled rows."""

    title: str
    unit: str | None = None
    values: FloatArray | list[str | None]
    """Numbers with NaN for missing (a flag holds only 0 and 1), or categories."""


@dataclass(frozen=True)
class Quartiles:
    """The median and interquartile range of a metric over folds."""

    median: float
    lower_quartile: float
    upper_quartile: float


@dataclass(frozen=True, kw_only=True)
class CrossValidationSummary:
    """One candidate's cross-validation metrics."""

    name: str
    title: str
    folds: int
    """The total fold count over all repeats."""
    metrics: dict[str, Quartiles]
    """auc, average_precision, brier, log_loss; and precision, recall, f1, f2 at the Youden cut-off."""


@dataclass(frozen=True, kw_only=True)
class ShapValues:
    """The selected candidate's SHAP values in log-odds, on a sample of held-out rows."""

    titles: list[str]
    effects: FloatArray
    """Rows by inputs."""
    values: FloatArray
    """The input values, in the same shape. NaN where missing, and for a category."""


@dataclass(frozen=True, kw_only=True)
class ReportData:
    """Everything that the report is built from. `evaluate` needs only the first five fields."""

    program: Program
    site: Site
    """Provides the costs and the team's capacity."""
    held_out: HeldOutSet
    scores: list[Score]
    selected: str
    """The name of the score that the report is about."""
    selection_reason: str = ""
    version: str | None = None
    created: str | None = None
    fingerprint: str | None = None
    seed: int | None = None
    """Set only if the model was trained in this run, on patients other than the held-out ones."""
    simulated: bool = False
    split: str = ""
    """How rows were held out, in a sentence or two."""
    rows_per_week: float | None = None
    """Over the whole cohort, not just the held-out part. None without `as_of`."""
    flow: list[FlowStep] = field(default_factory=list)
    cohort_label: IntArray | None = None
    """The labels that correspond to `covariates`."""
    covariates: list[Covariate] = field(default_factory=list)
    cut_offs: dict[str, float] = field(default_factory=dict)
    """`youden` and `f2` for the selected score, chosen on training rows."""
    training_risks: FloatArray | None = None
    """The selected candidate's out-of-fold risks, from which a capacity threshold can be set beforehand."""
    cross_validation: list[CrossValidationSummary] = field(default_factory=list)
    shap: ShapValues | None = None
    inputs: list[str] = field(default_factory=list)
    """Display names of the inputs that the selected model uses."""
    limits: list[str] = field(default_factory=list)
    """Sentences for the model card."""
    sections: list[ExtraSection] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """Limitations of the data, for the first page."""
    objections: list[str] | None = None
    """Why `promote` would reject the version. None for a score that is not a stored version."""
