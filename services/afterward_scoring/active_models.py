"""The model versions that score each program, reloaded when the registry changes."""

from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from msgspec.structs import replace

from afterward.errors import UserError
from afterward.models.lace import LACE_MANIFEST
from afterward.models.model import Model, load_model
from afterward.models.promotion import is_validated
from afterward.models.registry import ModelRegistry, parse_version_number
from afterward.programs import PROGRAMS
from afterward.runtime.logs import log
from afterward_scoring.model_scorer import ModelScorer

RELOAD_INTERVAL_SECONDS = 1.0


@dataclass(frozen=True)
class ActiveModels:
    """The loaded versions of one program."""

    serving: ModelScorer | None = None
    for_real_patients: ModelScorer | None = None
    """The serving version, or, if that was trained on simulated patients, the last one that was not."""
    shadow: ModelScorer | None = None
    promotion_log_length: int = 0
    """The number of promotions and rollbacks in the log when these were loaded."""

    def select_scorers(self, simulated: bool) -> tuple[ModelScorer | None, ModelScorer | None]:
        """Return `(alerting_scorer, shadow_scorer)` for a patient who is `simulated` or real."""
        if simulated or self.for_real_patients is self.serving:
            return self.serving, self.shadow
        return self.for_real_patients, self.shadow or self.serving


class ActiveModelCache:
    """Loads the active versions of every program and, if `live`, reloads them periodically.

    Construction raises `UserError` if a version that raises alerts cannot be loaded. After that, a failed
    reload keeps the last valid versions.
    """

    def __init__(self, models: Path | None, live: bool) -> None:
        self.errors: dict[str, str] = {}
        """The error from the last reload, by program."""
        self.scoring_errors: dict[str, str] = {}
        """The shadow model's error on the last batch, by program."""
        self._live, self._last_reload_time = live, monotonic()
        self._registry = None if models is None else ModelRegistry(models)
        lace_scorer = ModelScorer(Model(LACE_MANIFEST, None))
        self._current = {name: ActiveModels() for name in PROGRAMS} | {
            LACE_MANIFEST.program: ActiveModels(lace_scorer, lace_scorer)
        }
        if self._registry:
            if not live and not self._registry.root.is_dir():
                raise UserError(f"Model directory {models} does not exist.")
            self._current = {name: self._load_models(self._registry, name) for name in PROGRAMS}

    def get_active_models(self) -> dict[str, ActiveModels]:
        """Return the active versions by program, reloading them first if the reload interval has elapsed."""
        if self._live and self._registry and monotonic() - self._last_reload_time >= RELOAD_INTERVAL_SECONDS:
            self._last_reload_time = monotonic()
            self._current = {name: self._try_reload(self._registry, name) for name in PROGRAMS}
        return self._current

    def _try_reload(self, registry: ModelRegistry, program: str) -> ActiveModels:
        """Reload the versions of `program`. On failure, record the error and return the current ones."""
        try:
            return self._load_models(registry, program)
        except (UserError, OSError) as error:
            self._record_reload_error(
                program, f"{program} keeps its loaded versions, since reloading failed: {error}"
            )
            return self._current[program]

    def _load_models(self, registry: ModelRegistry, program: str) -> ActiveModels:
        """Load the serving and shadow versions of `program`, reusing scorers whose manifest is unchanged.

        Raises `UserError` if the promotion log was truncated or a serving version cannot be loaded. A shadow
        model's failure is only recorded.
        """
        previous = self._current[program]
        log_length = len(registry.read_promotion_log(program))
        if log_length < previous.promotion_log_length:
            raise UserError(f"The promotion log in {registry.root / program} is missing or truncated.")
        loaded = [
            scorer for scorer in (previous.serving, previous.for_real_patients, previous.shadow) if scorer
        ]

        def load_scorer(version: str) -> ModelScorer:
            manifest = registry.read_manifest(program, version)
            manifest = replace(manifest, validated_here=is_validated(registry, manifest))
            if not any(scorer.manifest == manifest for scorer in loaded):
                loaded.append(ModelScorer(Model(manifest, load_model(registry, program, version).predictor)))
            return next(scorer for scorer in loaded if scorer.manifest == manifest)

        preferred = registry.list_preferred_versions(program, live=self._live)
        serving = load_scorer(preferred[0]) if preferred else None
        real_patient_scorer = next(
            (
                load_scorer(version)
                for version in preferred
                if not registry.read_manifest(program, version).simulated
            ),
            None,
        )
        newest = registry.list_versions(program)[:1] if self._live else []
        shadow = None
        try:
            if newest and (
                not preferred or parse_version_number(newest[0]) > parse_version_number(preferred[0])
            ):
                shadow = load_scorer(newest[0])
            self.errors.pop(program, None)
        except Exception as error:  # A shadow model's failure must never stop alerts.
            self._record_reload_error(program, f"{program} has no shadow model: {error}")
        return ActiveModels(serving, real_patient_scorer, shadow, log_length)

    def record_shadow_result(self, program: str, error: Exception | None) -> None:
        """Record the shadow model's scoring `error` for `program`, or clear it if `error` is None.

        Only the exception's type is recorded, since its message may contain patient data.
        """
        if error is None:
            self.scoring_errors.pop(program, None)
            return
        message = f"{program} has no shadow model: scoring raised {type(error).__name__}."
        if self.scoring_errors.get(program) != message:
            log.error("model error", error=message)
        self.scoring_errors[program] = message

    def _record_reload_error(self, program: str, message: str) -> None:
        """Store `message` as the reload error of `program`, and log it if it has changed."""
        if self.errors.get(program) != message:
            log.error("model error", error=message)
        self.errors[program] = message
