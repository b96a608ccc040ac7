"""Coded values that a feed sends in extensions instead of the standard elements."""

from collections.abc import Iterable

from afterward.fhir.context import ParseContext
from afterward.fhir.resources import Extension, NamedCoding, NamedConcept
from afterward.site_config.mappings import ExtensionTarget


def find_concepts(
    extensions: Iterable[Extension], target: ExtensionTarget, context: ParseContext
) -> list[NamedConcept]:
    """Return the values of those `extensions`, and nested ones, that the extension table maps to `target`."""
    concepts = []
    for parent in extensions:
        children = ((f"{parent.url}#{child.url}", child) for child in parent.extension)
        for url, extension in ((parent.url, parent), *children):
            if target in context.code_resolver.resolve_extension_targets(url) and (
                codings := _get_codings(extension)
            ):
                concepts.append(NamedConcept(codings))
    return concepts


def _get_codings(extension: Extension) -> tuple[NamedCoding, ...]:
    """Return the coded or string value of `extension` as codings."""
    if extension.value_coding:
        return (extension.value_coding,)
    if code := extension.value_code or extension.value_string:
        return (NamedCoding(code=code),)
    return tuple(
        NamedCoding(coding.system, coding.code) for coding in extension.value_codeable_concept.coding
    )
