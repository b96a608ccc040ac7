"""The scoring service's handler."""

from collections import defaultdict
from collections.abc import Sequence
from math import inf
from pathlib import Path

from msgspec.structs import replace

from afterward.events import ModelStatus, OpenPredictionPoint, Risk, RiskEvent, Snapshot
from afterward.models.horizon_caps import CAPPING_PROGRAMS, cap_risk
from afterward.models.revalidation import get_revalidation_reason
from afterward.programs import PROGRAMS
from afterward.site_config.schema import Site
from afterward_scoring.active_models import ActiveModelCache
from afterward_scoring.model_scorer import ModelScorer

type _ScoringBatches = dict[tuple[ModelScorer, bool], list[tuple[int, OpenPredictionPoint]]]
"""Maps `(scorer, may_alert)` to its `(snapshot_index, prediction_point)` pairs."""


class ScoringHandler:
    """Scores snapshots with the versions in the directory `models`, or with LACE alone if it is None.

    With `live`, it reloads the registry and runs an unpromoted version as a shadow model. Otherwise the
    promoted version serves, or the newest if none is promoted.
    """

    def __init__(self, models: Path | None, site: Site, *, live: bool) -> None:
        self._model_cache = ActiveModelCache(models, live)
        # A team's capacity only ever raises the threshold.
        self._min_alert_thresholds = {
            name: site.pathways.get_settings(program.pathway).break_even for name, program in PROGRAMS.items()
        }

    def list_disabled_programs(self) -> list[str]:
        """Return the names of programs that have neither a serving nor a shadow model."""
        return [
            name
            for name, models in self._model_cache.get_active_models().items()
            if not (models.serving or models.shadow)
        ]

    def get_model_status(self, program: str, simulated: bool) -> ModelStatus:
        """Return which kind of model `program` has for a patient who is `simulated` or real."""
        alerting, shadow = self._model_cache.get_active_models()[program].select_scorers(simulated)
        return "serving" if alerting else "shadow" if shadow else "missing"

    def get_model_warnings(self) -> dict[str, str]:
        """Return a warning for each program whose serving version is not validated at this site."""
        active_models = self._model_cache.get_active_models().values()
        manifests = [models.serving.manifest for models in active_models if models.serving]
        return {
            manifest.program: get_revalidation_reason(manifest) or "This model is not validated at this site."
            for manifest in manifests
            if not manifest.validated_here
        }

    def list_model_errors(self) -> list[str]:
        """Return the current reload and shadow scoring errors, for health checks."""
        self._model_cache.get_active_models()
        return [*self._model_cache.errors.values(), *self._model_cache.scoring_errors.values()]

    def score(self, snapshots: Sequence[Snapshot], *, explain_all: bool = False) -> list[RiskEvent]:
        """Return one risk event per snapshot, with a risk from each active model per prediction point.

        Reasons are computed for risks that could raise a task, or for all risks if `explain_all`.
        An error in a shadow model is recorded; an error in a serving model is raised.
        """
        risks_by_snapshot: list[list[Risk]] = [[] for _ in snapshots]
        for (scorer, may_alert), batch in self._group_by_scorer(snapshots).items():
            program = scorer.manifest.program
            alert_threshold = self._min_alert_thresholds[program] if may_alert else inf
            points = [point for _, point in batch]
            try:
                risks = scorer.assess(points, may_alert, 0 if explain_all else alert_threshold)
            except Exception as error:
                if may_alert:
                    raise
                self._model_cache.record_shadow_result(program, error)
                continue
            if not may_alert:
                self._model_cache.record_shadow_result(program, None)
            for (snapshot_index, _), risk in zip(batch, risks, strict=True):
                risks_by_snapshot[snapshot_index].append(risk)
        return [
            RiskEvent(snapshot=snapshot, risks=_sort_and_cap_risks(risks))
            for snapshot, risks in zip(snapshots, risks_by_snapshot, strict=True)
        ]

    def _group_by_scorer(self, snapshots: Sequence[Snapshot]) -> _ScoringBatches:
        """Group the prediction points of `snapshots` by the scorers that must assess them."""
        models_by_program = self._model_cache.get_active_models()
        batches: _ScoringBatches = defaultdict(list)
        for snapshot_index, snapshot in enumerate(snapshots):
            for point in snapshot.moments:
                if active_models := models_by_program.get(point.program):
                    alerting, shadow = active_models.select_scorers(snapshot.simulated)
                    for scorer, may_alert in ((alerting, True), (shadow, False)):
                        if scorer:
                            batches[scorer, may_alert].append((snapshot_index, point))
        return batches


def _sort_and_cap_risks(risks: list[Risk]) -> tuple[Risk, ...]:
    """Sort one snapshot's `risks` in place, and return them with horizon caps applied."""
    risks.sort(key=lambda risk: (risk.encounter, risk.program, not risk.may_alert))
    return tuple(
        _apply_horizon_cap(risk, risks) if risk.program in CAPPING_PROGRAMS else risk for risk in risks
    )


def _apply_horizon_cap(risk: Risk, risks: list[Risk]) -> Risk:
    """Return `risk` capped by the same encounter's longer-horizon risk in `risks`, if there is one.

    A shadow model's risk never caps one that may alert.
    """
    longer_risks = {
        other.may_alert: other
        for other in risks
        if (other.program, other.encounter) == (CAPPING_PROGRAMS[risk.program], risk.encounter)
    }
    if (upper_bound := longer_risks.get(risk.may_alert, longer_risks.get(True))) is None:
        return risk
    return replace(
        risk, probability=cap_risk(risk.probability, upper_bound.probability, upper_bound.enough_data)
    )
