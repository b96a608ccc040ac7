"""Promotion and rollback of the version that raises alerts, and its validation status at this site."""

from collections.abc import Iterator

from afterward.errors import UserError
from afterward.models.lace import LACE, LACE_MANIFEST
from afterward.models.manifest import Manifest, VersionComparison
from afterward.models.model import can_score_fhir_rows, load_model
from afterward.models.registry import ModelRegistry
from afterward.models.revalidation import get_revalidation_reason
from afterward.programs import PROGRAMS

AUC_MARGIN = 0.03
"""The non-inferiority margin: the interval of a paired AUC difference must lie above its negative."""
_PUBLISHED_LACE_AUC = 0.684
"""Van Walraven and others, 2010."""


def promote_version(
    registry: ModelRegistry, program: str, version: str, override_reason: str | None = None
) -> None:
    """Make `version` the serving version of `program`.

    Raises `UserError` if `find_objections` returns any, unless `override_reason` is given. That reason is
    written to the promotion log, and a version promoted over objections is not validated.
    """
    candidate = load_model(registry, program, version).manifest
    if version == get_serving_version(registry, program):
        return
    objections = find_objections(registry, candidate)
    if objections and not (override_reason and override_reason.strip()):
        remediation = "To promote it anyway, as not validated at this site, give the reason with --because."
        raise UserError("\n".join([f"{program} {version} was not promoted:", *objections, remediation]))
    registry.append_promotion(program, version, override_reason, overridden=bool(objections))


def rollback_promotion(registry: ModelRegistry, program: str) -> str | None:
    """Undo the last promotion of `program`, and return the version that now serves.

    Raises `UserError` if no version is promoted, or if the previous version cannot be loaded.
    """
    if not registry.list_promoted_versions(program):
        raise UserError(
            f"No version of {program} is promoted in {registry.root}, so there is nothing to undo."
        )
    for version in registry.list_preferred_versions(program, live=True)[1:2]:
        load_model(registry, program, version)
    registry.append_promotion(program, None)
    return get_serving_version(registry, program)


def get_serving_version(registry: ModelRegistry, program: str) -> str | None:
    """Return the version of `program` that raises alerts in a live deployment, if any."""
    return next(iter(registry.list_preferred_versions(program, live=True)), None)


def is_validated(registry: ModelRegistry, manifest: Manifest) -> bool:
    """Return whether a model trained on real patients was promoted without an override, or could be now."""
    if manifest.simulated or manifest.version == LACE or get_revalidation_reason(manifest):
        return False
    if manifest.version not in registry.list_promoted_versions(manifest.program):
        return not find_objections(registry, manifest)
    records = reversed(registry.read_promotion_log(manifest.program))
    return not next(record for record in records if record.promoted == manifest.version).overridden


def find_objections(registry: ModelRegistry, candidate: Manifest) -> list[str]:
    """Return a sentence for each promotion criterion that `candidate` fails."""
    if reason := get_revalidation_reason(candidate):
        return [reason]
    if "auc" not in candidate.metrics:
        return ["It has not been measured on this site's patients."]
    objections = [*candidate.concerns, *_compare_with_lace(candidate)]
    serving = get_serving_version(registry, candidate.program)
    serving_scores_fhir = serving and can_score_fhir_rows(registry.read_manifest(candidate.program, serving))
    if serving_scores_fhir and not can_score_fhir_rows(candidate):
        objections.append(
            "It would replace the serving version, but it relies on columns that a feed does not provide, "
            "so every patient would have too little data."
        )
    for other in find_superseded(registry, candidate):
        name = get_comparison_key(candidate.program, other)
        if candidate.simulated and not other.simulated and other.program == candidate.program:
            objections.append(f"It was trained on simulated patients, and {name} on real ones.")
        if comparison := _get_comparison(candidate, other):
            objections += _check_non_inferiority(name, comparison)
        else:
            objections.append(
                f"It has not been compared with {name}, which it would supersede, on enough of the same rows."
            )
    return objections


def find_superseded(registry: ModelRegistry, candidate: Manifest) -> Iterator[Manifest]:
    """Yield the serving stored versions whose assessments those of `candidate` would replace."""
    programs = {candidate.program} | (
        {LACE_MANIFEST.program} if _does_supersede_general(candidate) else set()
    )
    for program in sorted(programs):
        promoted = (
            registry.read_manifest(program, version) for version in registry.list_promoted_versions(program)
        )
        # A model of simulated patients does not serve real ones.
        serving = next(
            (manifest for manifest in promoted if candidate.simulated or not manifest.simulated), None
        )
        if serving and not serving.is_lace and serving != candidate:
            yield serving


def get_comparison_key(program: str, other: Manifest) -> str:
    """Return the key of `other` in the `comparisons` of a version of `program`."""
    return other.version if other.program == program else f"{other.program} {other.version}"


def _does_supersede_general(candidate: Manifest) -> bool:
    """Return whether the assessments of `candidate` would replace those of `general-discharge`."""
    program = PROGRAMS[candidate.program]
    return (
        program.moment == "discharge" and program.pathway == "transition" and can_score_fhir_rows(candidate)
    )


def _get_comparison(candidate: Manifest, other: Manifest) -> VersionComparison | None:
    """Return the AUC comparison of `candidate` with `other`, which the later of the two stores."""
    if direct := candidate.comparisons.get(get_comparison_key(candidate.program, other)):
        return direct
    inverse = other.comparisons.get(get_comparison_key(other.program, candidate))
    return inverse and VersionComparison(
        rows=inverse.rows, auc_lead=-inverse.auc_lead, low=-inverse.high, high=-inverse.low
    )


def _compare_with_lace(candidate: Manifest) -> Iterator[str]:
    """Yield an objection if `candidate` would replace LACE and is not shown to be non-inferior to it.

    Recalibration preserves LACE's ranking, so this also covers its recalibrated versions.
    """
    if comparison := candidate.comparisons.get(LACE):
        yield from _check_non_inferiority("LACE", comparison)
    elif candidate.is_lace:
        return
    elif candidate.program == LACE_MANIFEST.program:
        yield "It would replace LACE, but too few events have a value in column 'lace' to compare them."
    elif (
        _does_supersede_general(candidate)
        and candidate.metrics.get("auc_low", 0) <= _PUBLISHED_LACE_AUC - AUC_MARGIN
    ):
        yield (
            "It would supersede LACE, but too few events have a value in column 'lace' to compare them, and "
            f"its AUC is not shown to be within {AUC_MARGIN} of LACE's published {_PUBLISHED_LACE_AUC}."
        )


def _check_non_inferiority(name: str, comparison: VersionComparison) -> Iterator[str]:
    """Yield an objection if `comparison` with the model `name` does not lie above `-AUC_MARGIN`."""
    comparison_text = (
        f"on the same {comparison.rows:,} rows: its AUC differs by {comparison.auc_lead:+.3f} "
        f"({comparison.low:+.3f} to {comparison.high:+.3f})"
    )
    if comparison.high < 0:
        yield f"It is worse than {name} {comparison_text}."
    elif comparison.low <= -AUC_MARGIN:
        yield f"It may be worse than {name} {comparison_text}, and the interval must lie above -{AUC_MARGIN}."
