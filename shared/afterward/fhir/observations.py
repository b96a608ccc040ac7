"""Parsing Observations into results in canonical units. This is the parser's hot path."""

import re
from functools import lru_cache
from math import inf

from msgspec import json

from afterward.chart.facts import DiagnosisFact, Fact, ObservationFact
from afterward.chart.storage_keys import make_identifier_key
from afterward.errors import InvalidRecordError
from afterward.fhir.bounds import TRUNCATED
from afterward.fhir.bundles import TYPE_NAME
from afterward.fhir.context import ParseContext, resolve_codings
from afterward.fhir.datetimes import is_imprecise
from afterward.fhir.decoding import decode_document
from afterward.fhir.limits import MAX_LIST_LENGTH, MAX_TEXT_LENGTH
from afterward.fhir.parse_stats import DroppedValue
from afterward.fhir.references import URN, find_contained, resolve_reference, split_url
from afterward.fhir.resources import (
    Concept,
    NamedConcept,
    Observation,
    ObservationComponent,
    Quantity,
    Range,
    Reference,
)
from afterward.terminology.assays import Assay

# Clinicians act on preliminary results, so those count until a later version replaces them.
_REGISTERED, _FINAL, _WITHDRAWN = 0, 2, 4
_STATUS_RANKS = {
    "registered": _REGISTERED,
    "preliminary": 1,
    "unknown": 1,
    None: 1,
    "final": _FINAL,
    "amended": 3,
    "corrected": 3,
    "cancelled": _WITHDRAWN,
    "entered-in-error": _WITHDRAWN,
}
# HL7 v2 converters also emit "=", which is exact, and "<>", which is unusable.
_COMPARATORS = {None, "", "=", "<", "<=", ">", ">="}
_NUMBER_WITH_UNIT = re.compile(
    r"\s*(?:[<>]=?|[=≤≥])?\s*([-+]?(?:\d+\.?\d*|\.\d+))(?![\d.,])\s*(\S.*)?", re.ASCII
)
_UCUM_SYSTEM = "http://unitsofmeasure.org"
_BLOOD_PRESSURES = frozenset(("systolic_bp", "diastolic_bp"))
_CENTRAL_BODY_SITE = re.compile(r"\b(?:pulmonary (?:arter|trunk)|atri(?:um|al)|ventric)", re.IGNORECASE)
_NON_PATIENT_PERSON_TYPES = (
    "RelatedPerson",
    "Person",
    "Practitioner",
    "PractitionerRole",
    "Group",
    "FamilyMemberHistory",
)
_CONCEPT_DECODER: json.Decoder[NamedConcept | None] = json.Decoder(NamedConcept | None)
_RANGE_DECODER: json.Decoder[Range | None] = json.Decoder(Range | None)
_RANGES_DECODER = json.Decoder(tuple[Range, ...])


class ObservationParser:
    """Parses Observations, caching the assay of each code."""

    def __init__(self, context: ParseContext) -> None:
        self._context = context
        self._stats = context.stats
        self.dropped_values: list[DroppedValue] | None = None
        """If it is a list, `parse` appends the values that it drops."""
        self._get_assay = lru_cache(maxsize=20_000)(self._find_assay)
        self._is_central_pressure = lru_cache(maxsize=20_000)(self._has_central_pressure_code)

    def _find_assay(self, code: Concept) -> Assay | None:
        """Return the assay of the first recognized coding in `code`, or None."""
        return next(iter(resolve_codings(code.coding, self._context.code_resolver.resolve_assay)), None)

    def _has_central_pressure_code(self, code: Concept | NamedConcept) -> bool:
        """Return whether any coding of `code` denotes a pressure in the heart or pulmonary artery."""
        return any(
            self._context.code_resolver.is_central_pressure(coding.system, coding.code)
            for coding in code.coding
        )

    def parse(self, observation: Observation, resource: str) -> list[Fact]:
        """Return the facts of `observation`, whose `Type/id` is `resource`.

        Unusable values are dropped and counted. Raises `InvalidRecordError` for an invalid status, time or
        subject.
        """
        context = self._context
        status_rank = _STATUS_RANKS.get(observation.status)
        if status_rank is None:
            raise InvalidRecordError("Observation.status is not one of R4's codes")

        assay = self._get_assay(observation.code)
        measurements: list[tuple[Assay, ObservationComponent]] = [(assay, observation)] if assay else []
        for component in observation.component:
            if component_assay := self._get_assay(component.code):
                measurements.append((component_assay, component))
        if observation.focus and any(
            self._is_another_person(observation, focus) for focus in observation.focus
        ):
            self._stats.dropped["Observations whose focus is another person"] += 1
            self._stats.read["Observation"] += 1
            return [self._make_empty_version(observation, resource, status_rank)]
        if not measurements:
            facts = self._parse_without_assay(observation, resource, status_rank)
            self._stats.read["Observation"] += 1
            return facts

        updated, version, arrival = context.parse_version_info(observation.meta)
        issued = context.times.parse_latest(observation.issued, "Observation.issued")
        if status_rank == _WITHDRAWN and not observation.subject:
            key = resource
        else:
            key = context.resolve_subject(observation.subject, observation.contained) or resource
        effective, available_at = self._parse_times(observation, issued)
        values: tuple[tuple[str, float], ...] = ()
        if effective is None:
            self._stats.dropped["results without an effective day or time"] += 1
        elif status_rank == _REGISTERED:
            available_at = inf
        elif status_rank != _WITHDRAWN:
            if len(measurements) > MAX_LIST_LENGTH:
                self._stats.repaired[TRUNCATED] += 1
                del measurements[MAX_LIST_LENGTH:]
            is_central = None
            for component_assay, component in measurements:
                is_pressure = component_assay.analyte in _BLOOD_PRESSURES
                if is_pressure and is_central is None:
                    is_central = self._is_measured_centrally(observation, measurements)
                if is_pressure and is_central:
                    self._stats.dropped["pressures in the pulmonary artery or the heart"] += 1
                elif (value := self._parse_value(component_assay, component, effective)) is not None:
                    values += ((component_assay.analyte, value),)
        # One order number covers a whole panel, so it identifies a result only with the analyte.
        order_number = observation.identifier[0].value if observation.identifier else None
        if order_number and len(order_number) > MAX_TEXT_LENGTH:
            self._stats.repaired[TRUNCATED] += 1
            order_number = make_identifier_key(
                None, order_number
            )  # a prefix could equal that of another result
        identifier = order_number and f"{measurements[0][0].analyte}|{order_number}"
        self._stats.read["Observation"] += 1
        return [
            ObservationFact(
                resource, key, updated, version, arrival,
                values, effective or 0.0, available_at, issued, status_rank, identifier,
            )
        ]  # fmt: skip

    def _is_another_person(self, observation: Observation, focus: Reference) -> bool:
        """Return whether `focus` is a person other than the subject, such as a donor, a relative or a fetus.

        A tumour is not. A `focus` of unknown type counts as another person.
        """
        url = focus.reference or ""
        if parts := split_url(url):
            resource_type = parts[1]
        elif contained := find_contained(focus, observation.contained):
            resource_type = contained.resource_type
        elif url.startswith(URN) and not focus.type:  # Unresolved, as for a Condition sent separately.
            return False
        else:
            resource_type = (focus.type or url.partition("?")[0]).rpartition("/")[2]
        if resource_type != "Patient":
            return resource_type in _NON_PATIENT_PERSON_TYPES or not TYPE_NAME.fullmatch(resource_type)
        focus_key, subject_key = (
            resolve_reference(reference, "Patient", self._context.site.base_urls, observation.contained)
            for reference in (focus, observation.subject)
        )
        return focus_key != subject_key

    def _is_measured_centrally(
        self, observation: Observation, measurements: list[tuple[Assay, ObservationComponent]]
    ) -> bool:
        """Return whether the observation's pressures were measured in the heart or pulmonary artery.

        A panel's blood pressures share one body site, so a central code on one of them applies to all.
        """
        body_site = (
            decode_document(_CONCEPT_DECODER, observation.body_site) if observation.body_site else None
        )
        if body_site and (
            _CENTRAL_BODY_SITE.search(body_site.text or "") or self._has_central_pressure_code(body_site)
        ):
            return True
        return self._is_central_pressure(observation.code) or any(
            self._is_central_pressure(component.code)
            for assay, component in measurements
            if assay.analyte in _BLOOD_PRESSURES
        )

    def _make_empty_version(
        self, observation: Observation, resource: str, status_rank: int
    ) -> ObservationFact:
        """Return a fact without values, which supersedes earlier versions of `resource`."""
        issued = self._context.times.parse_latest(observation.issued, "Observation.issued")
        return ObservationFact(
            resource,
            resource,
            *self._context.parse_version_info(observation.meta),
            (),
            0.0,
            inf,
            issued,
            status_rank,
        )

    def _parse_times(self, observation: Observation, issued: float | None) -> tuple[float | None, float]:
        """Return the effective time of `observation` and the time at which it became available.

        Returns `(None, inf)` if it has no time with a precision of a day or better.
        """
        period = observation.effective_period
        text = observation.effective_date_time or observation.effective_instant or period.start or period.end
        effective = self._context.times.parse_range(text or observation.issued, "Observation.effective")
        if effective is None:
            return None, inf
        first, last = effective
        if first != last:
            if is_imprecise(effective):
                return None, inf
            if issued is not None and first <= issued < last:
                last = issued
        if issued is None and period.end:
            issued = self._context.times.parse_latest(period.end, "Observation.effective")
        return last, last if issued is None else issued

    def _parse_without_assay(self, observation: Observation, resource: str, status_rank: int) -> list[Fact]:
        """Parse an Observation without a known assay.

        Returns a diagnosis if it is a coded finding, an empty version if it may supersede one, or nothing.
        """
        context, codings = self._context, observation.code.coding
        is_finding = any(context.code_resolver.is_finding(coding.system, coding.code) for coding in codings)
        answer = observation.value_codeable_concept
        if is_finding and answer and _REGISTERED < status_rank < _WITHDRAWN:
            issued = context.times.parse_latest(observation.issued, "Observation.issued")
            available_at = min(self._parse_times(observation, issued)[1], inf if issued is None else issued)
            groups = tuple(
                sorted(
                    context.resolve_groups(answer.coding, context.code_resolver.resolve_groups, "diagnosis")
                )
            )
            if available_at < inf and (
                key := context.resolve_subject(observation.subject, observation.contained)
            ):
                return [
                    DiagnosisFact(
                        resource,
                        key,
                        *context.parse_version_info(observation.meta),
                        b"",
                        groups,
                        available_at,
                    )
                ]
        elif status_rank != _WITHDRAWN and not any(
            context.code_resolver.is_ignored(coding.system, coding.code) for coding in codings
        ):
            context.count_unmapped("result", codings)

        # Store an empty version only if it may supersede an earlier version that had values.
        meta = observation.meta
        if status_rank > _FINAL or (meta and str(meta.version_id) != "1"):
            return [self._make_empty_version(observation, resource, status_rank)]
        return []

    def _parse_value(self, assay: Assay, component: ObservationComponent, effective: float) -> float | None:
        """Return the value of `component` in the analyte's unit, or None if it is dropped and counted.

        `effective` is the observation's time, for `dropped_values`.
        """
        quantity = component.value_quantity or _coerce_to_quantity(component)
        if quantity is None:
            return self._parse_answer(assay, component)
        number, unit = quantity.value, quantity.code or quantity.unit
        if isinstance(number, str):
            match = _NUMBER_WITH_UNIT.fullmatch(number.strip())
            # After a number in a quantity, only its unit may follow.
            if match and not (unit and match[2] and match[2] not in (quantity.code, quantity.unit)):
                number, unit = float(match[1]), unit or match[2]
            else:
                number = None
        if number is None or quantity.comparator not in _COMPARATORS:
            self._stats.dropped["results whose value is not a plain number"] += 1
            return None

        unit = unit or _get_reference_range_unit(component)
        value = assay.convert(number, unit)
        if value is None and quantity.code and quantity.unit and quantity.system != _UCUM_SYSTEM:
            value = assay.convert(number, quantity.unit)
        if value is None:
            # Text after a number may be a comment about the patient rather than a unit.
            reported_unit = unit if component.value_quantity or not unit or _is_unit_like(unit) else "(text)"
            reported_unit = reported_unit and reported_unit[:MAX_TEXT_LENGTH]
            self._stats.unknown_units[assay.analyte, reported_unit] += 1
            dropped_value = DroppedValue(assay.analyte, reported_unit, effective, "unknown_unit")
            if not unit:
                self._stats.without_unit[assay.measurand, *assay.code] += 1
        elif not assay.low <= value <= assay.high:
            reported_unit = unit and unit[:MAX_TEXT_LENGTH]
            self._stats.implausible[assay.analyte, reported_unit] += 1
            dropped_value = DroppedValue(assay.analyte, reported_unit, effective, "implausible")
        else:
            return value
        if self.dropped_values is not None:
            self.dropped_values.append(dropped_value)
        return None

    def _parse_answer(self, assay: Assay, component: ObservationComponent) -> float | None:
        """Return the number for a coded or Boolean value of `component`, or None if there is none."""
        if concept := component.value_codeable_concept:
            if answers := resolve_codings(concept.coding, assay.resolve_answer):
                return answers[0]
            self._context.count_unmapped("answer", concept.coding)
        elif component.value_boolean is not None and (assay.low, assay.high) == (0, 1):
            return float(component.value_boolean)
        else:
            self._stats.dropped["results without a value"] += 1
        return None


def _coerce_to_quantity(component: ObservationComponent) -> Quantity | None:
    """Return a string, text, integer or range value as a `Quantity`, or None. A range gives its midpoint."""
    if component.value_string is not None:
        return Quantity(value=component.value_string)
    concept = component.value_codeable_concept
    if concept and concept.text and not any(coding.code for coding in concept.coding):
        return Quantity(value=concept.text)
    if component.value_integer is not None:
        return Quantity(value=str(component.value_integer))
    if not (bounds := component.value_range and decode_document(_RANGE_DECODER, component.value_range)):
        return None
    low, high = bounds.low, bounds.high
    if not (low and high and isinstance(low.value, float) and isinstance(high.value, float)):
        return low or high
    if (low.code or low.unit) not in (None, high.code or high.unit):
        return None
    return Quantity(value=(low.value + high.value) / 2, unit=high.unit, code=high.code)


def _get_reference_range_unit(component: ObservationComponent) -> str | None:
    """Return the unit of the reference ranges of `component`, or None unless they all have the same one."""
    if not component.reference_range:
        return None
    bounds = [
        bound
        for reference_range in decode_document(_RANGES_DECODER, component.reference_range)
        for bound in (reference_range.low, reference_range.high)
    ]
    units = {bound.code or bound.unit for bound in bounds if bound}
    return units.pop() if len(units) == 1 else None


def _is_unit_like(text: str) -> bool:
    """Return whether `text` has the form of a unit such as mg/dL, and so is safe to display."""
    return len(text) <= 12 and "/" in text and " " not in text
