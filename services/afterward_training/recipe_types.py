"""The types that a training recipe receives and returns.

A recipe is a module in `recipes/` that defines `propose_candidates(context) -> Proposal`. It sees only
training rows. The pipeline selects one of its candidates, calibrates it, tests it on held-out patients,
stores it and writes the report. To replace the default split by patient, a recipe defines
`split_dataset(dataset, program, hash_buckets) -> Split`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from afterward.models.arrays import FloatArray, IntArray
from afterward.models.predictors.base import Predictor
from afterward.programs.program import Program
from afterward.site_config.schema import Site
from afterward_training.dataset import Dataset
from afterward_training.progress import ProgressReporter
from afterward_training.report_data import ExtraSection, Score

type Objective = Literal["log-loss", "f2", "average-precision"]
type FitFunction = Callable[[Dataset], Predictor]
"""Deterministically fits one configured method on any rows. The predictor takes all columns of `x`."""


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """The user's options for one training run."""

    seed: int = 0
    quick: bool = False
    """Use a smaller search budget and one repeat of three folds."""
    fixed: bool = False
    """One candidate with fixed hyperparameters: no search, nested cross-validation or report."""
    study_method: bool = False
    """Select the published study's method even if a simpler one performs as well."""
    objective: Objective | None = None
    """The metric that hyperparameter searches optimize. None uses the recipe's default."""
    diagnoses: tuple[str, ...] = ()
    """The columns that define subgroups, if the user specifies them."""
    also_features: tuple[str, ...] = ()
    """Audit columns, such as race, to use as features too."""
    categories: tuple[str, ...] = ()
    """Numeric columns to treat as categorical."""
    ignored: tuple[str, ...] = ()


@dataclass(frozen=True)
class Fold:
    """The training and validation row indices of one cross-validation fold."""

    train_indices: IntArray
    validation_indices: IntArray


type Folds = list[Fold]
"""One cross-validation repeat. No row is validated twice, and no patient is on both sides of a fold."""


@dataclass(frozen=True, kw_only=True)
class TrainingContext:
    """The input of a recipe. `dataset` contains only training rows."""

    program: Program
    site: Site
    dataset: Dataset
    options: TrainingOptions
    progress: ProgressReporter

    def disable_progress(self) -> TrainingContext:
        """Return a copy that reports no progress, for work nested in a progress bar."""
        return replace(self, progress=ProgressReporter())


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """A method with fixed hyperparameters that can be fitted on any dataset."""

    name: str
    title: str
    fit: FitFunction
    complexity: int
    """Lower is simpler: 1 linear, 2 one tree ensemble, 3 a blend, 4 a model for each subgroup."""
    is_study: bool = False
    """Whether this is the published study's method. True for exactly one candidate of a proposal."""


@dataclass(frozen=True)
class CrossValidationResult:
    """A candidate and its out-of-fold log-odds: one array per repeat, NaN for rows that no fold validated."""

    candidate: Candidate
    repeats: list[Folds]
    log_odds: list[FloatArray]


@dataclass(frozen=True, kw_only=True)
class HeldOutResult:
    """The candidates fitted on all training rows, and their risks for the held-out rows, by name."""

    held_out: Dataset
    predictors: dict[str, Predictor]
    risks: dict[str, FloatArray]
    """Calibrated probabilities for the rows of `held_out`."""
    selected: str


@dataclass(frozen=True)
class ReportExtras:
    """The content that a recipe adds to the report."""

    sections: list[ExtraSection] = field(default_factory=list)
    limits: list[str] = field(default_factory=list)
    """Sentences for the model card."""


@dataclass(frozen=True, kw_only=True)
class Proposal:
    """The output of a recipe: its cross-validated candidates, and callbacks for the report and storage."""

    eligible_candidates: list[CrossValidationResult]
    """The candidates that may be selected, all validated on the same folds."""
    reference_candidates: list[CrossValidationResult] = field(default_factory=list)
    """Candidates that appear in the report but are never selected."""
    build_report_extras: Callable[[HeldOutResult], ReportExtras] = lambda held_out_result: ReportExtras()
    """Called after model selection, and only if a report is written."""
    build_baselines: Callable[[Dataset], list[Score]] = lambda dataset: []
    """Returns additional baseline scores, such as MELD. LACE and HOSPITAL are always added."""
    annotate: Callable[[CrossValidationResult, Predictor], Predictor] = lambda selected, predictor: predictor
    """Wraps the selected predictor before it is stored, to add notes to its assessments."""

    @property
    def all_candidates(self) -> list[CrossValidationResult]:
        return [*self.eligible_candidates, *self.reference_candidates]
