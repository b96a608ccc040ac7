"""Whether a stored version's evidence still applies to the rows that this release builds."""

from afterward.features.definitions import find_changed_features
from afterward.models.lace import LACE
from afterward.models.manifest import Manifest

_FIRST_FORMAT_WITH_EVIDENCE = 2
_MAX_NAMED_FEATURES = 5


def get_revalidation_reason(manifest: Manifest) -> str | None:
    """Return a sentence for users if the version needs revalidation, else None."""
    if manifest.version == LACE:
        return None
    names = [
        model_input.name
        for model_input in sorted(manifest.inputs, key=lambda model_input: -model_input.reliance)
    ]
    if changed := find_changed_features(manifest.feature_definitions, names):
        suffix = " and others" if len(changed) > _MAX_NAMED_FEATURES else ""
        return (
            "This model needs revalidation: it was fitted to earlier definitions of "
            f"{', '.join(changed[:_MAX_NAMED_FEATURES])}{suffix}."
        )
    if manifest.format < _FIRST_FORMAT_WITH_EVIDENCE:
        return "This model needs revalidation: it was stored without the evidence that promotion requires."
    return None
