"""Building the FHIR RiskAssessment of an assessment."""

from fhir.resources.R4B.riskassessment import RiskAssessment

from afterward.fhir.output.elements import (
    AFTERWARD_SYSTEM_PREFIX,
    HL7_SYSTEM_PREFIX,
    Json,
    build_concept,
    build_element,
    build_identifiers,
    build_meta,
    build_period,
    build_reference,
    build_resource,
    derive_device_id,
    sanitize_text,
)
from afterward.policy.entities import Assessment
from afterward.policy.formatting import (
    TOO_LITTLE_DATA,
    format_outcome,
    format_percent,
    format_reason_with_direction,
    format_risk_sentence,
    get_program_title,
)
from afterward.site_config.schema import Site
from afterward.timestamps import to_iso, to_local_date


def build_assessment_resource(assessment: Assessment, site: Site, *, check: bool = True) -> Json:
    """Return `assessment` as a FHIR RiskAssessment. If `check` is true, it is validated against the
    schema.
    """
    program, end = assessment.program, assessment.horizon_end
    in_percent = site.pathways.probability_scale == "percent"
    prediction = build_element(
        outcome={"text": format_outcome(program).capitalize()},
        probabilityDecimal=(
            round(assessment.probability * 100, 3) if in_percent else round(assessment.probability, 5)
        ),
        qualitativeRisk=_build_qualitative_risk(assessment),
        # A period includes its end, and `horizon_end` is the first instant past the horizon.
        whenPeriod=build_period(assessment.as_of, None if end is None else end - 1),
        rationale=format_rationale(assessment),
    )
    return build_resource(
        RiskAssessment,
        check,
        id=assessment.id,
        meta=build_meta(assessment),
        identifier=build_identifiers(assessment.id),
        status=assessment.status,
        method=build_concept(AFTERWARD_SYSTEM_PREFIX + "program", program, get_program_title(program)),
        subject=build_reference("Patient", assessment.patient),
        encounter=build_reference("Encounter", assessment.encounter),
        occurrenceDateTime=to_iso(assessment.as_of),
        performer=build_reference(
            "Device", derive_device_id(program, assessment.model), f"{program} {assessment.model}"
        ),
        basis=[build_reference("Encounter", assessment.encounter)],
        prediction=[prediction],
        note=build_notes(assessment, site),
    )


def format_rationale(assessment: Assessment) -> str | None:
    """Return the sentence that states the risk, followed by its reasons."""
    risk_sentence = format_risk_sentence(assessment)
    reasons = "; ".join(map(format_reason_with_direction, assessment.reasons))
    return sanitize_text(f"{risk_sentence} {reasons}." if reasons else risk_sentence)


def build_notes(assessment: Assessment, site: Site) -> list[Json]:
    """Return FHIR Annotations for the model's notes, lack of validation, missing inputs and earlier risks."""
    sentences = list(assessment.notes)
    if not assessment.validated_here:
        sentences.append("This model has not been validated at this site.")
    if assessment.missing:
        sentences.append(f"Missing: {'; '.join(assessment.missing)}.")
    if assessment.earlier:
        trend = "; ".join(
            f"{format_percent(risk)} on {to_local_date(assessed_at, site.zone)}"
            for assessed_at, risk in assessment.earlier
        )
        sentences.append(f"Earlier risks: {trend}.")
    return [{"text": text} for text in map(sanitize_text, sentences) if text]


def _build_qualitative_risk(assessment: Assessment) -> Json:
    """Return `qualitativeRisk`: high or low relative to the threshold, or that there is too little data."""
    if not assessment.enough_data:
        return {"text": TOO_LITTLE_DATA}
    level, comparison = ("high", "At or above") if assessment.is_above_threshold else ("low", "Below")
    return build_concept(
        HL7_SYSTEM_PREFIX + "risk-probability",
        level,
        f"{comparison} the threshold of {assessment.threshold:.1%}",
    )
