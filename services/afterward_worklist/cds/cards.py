"""CDS card builders. A `summary` contains no external text; in the Markdown `detail` it is escaped."""

import html
import re
from uuid import uuid4

from afterward.events import Risk
from afterward.fhir.output.elements import AFTERWARD_SYSTEM_PREFIX, Json
from afterward.policy.entities import Assessment
from afterward.policy.formatting import (
    TOO_LITTLE_DATA,
    format_next_step,
    format_percent,
    format_reason,
    get_step_title,
)
from afterward_worklist import formatting
from afterward_worklist.cds.discharge import DischargeEstimate
from afterward_worklist.pages.rendering import build_url
from afterward_worklist.pages.task_rows import TaskRow
from afterward_worklist.request_context import RequestContext

OVERRIDE_REASONS = {
    "already-handled": "Already handled",
    "risk-looks-wrong": "Risk looks wrong",
    "not-my-patient": "Not my patient",
}


def escape_markdown(text: str) -> str:
    """Return `text` on one line, with HTML, Markdown and autolink syntax escaped."""
    escaped = html.escape(" ".join(text.split()), quote=False)
    return re.sub(r"[\\`*_\[\]~|@]|:(?=//)|(?<=www)\.|^[#+-]", lambda match: f"&#{ord(match[0])};", escaped)


def build_task_card(request_context: RequestContext, row: TaskRow) -> Json:
    """Return the `patient-view` card of an open task, with a link to the patient page."""
    task, assessment = row.task, row.assessment
    owner = task.owner_name or task.owner or task.team
    due = formatting.format_datetime(task.due, request_context.site.zone)
    first_paragraph = (
        f"{format_next_step(task)} With {owner}, due {due} {request_context.site.timezone or 'UTC'}."
    )
    if explanation := formatting.explain_open_task(task, assessment, row.focus, request_context.site.zone):
        first_paragraph += f" {explanation}"
    card = _build_card(
        f"{get_step_title(task)}. {_format_risk_headline(*row.risk)}",
        "warning" if task.pathway == "conversation" or task.due < request_context.now else "info",
        [escape_markdown(first_paragraph), *(_format_risk_details(assessment) if assessment else [])],
    )
    url = request_context.base_url + build_url("/patient", id=task.patient)
    return card | {"links": [{"label": "Open in the worklist", "url": url, "type": "absolute"}]}


def build_discharge_card(estimate: DischargeEstimate) -> Json:
    """Return the `encounter-discharge` card of `estimate`."""
    risk = estimate.risk
    if estimate.is_above_threshold:
        advice = "Before the patient leaves: review medicines, book follow-up and confirm a phone number."
    elif risk.enough_data:
        advice = "This is below the threshold for follow-up."
    else:
        advice = "That does not mean a low risk."
    return _build_card(
        f"If discharged now. {_format_risk_headline(risk.program, risk.probability, risk.enough_data)}",
        "warning" if estimate.is_above_threshold else "info",
        [advice, *_format_risk_details(risk), "The stay is scored again once the discharge is recorded."],
    )


def _build_card(summary: str, indicator: str, paragraphs: list[str]) -> Json:
    """Return a card with a new UUID, one suggestion and the override reasons. `paragraphs` are Markdown."""
    return {
        "uuid": str(uuid4()),
        "summary": summary,
        "indicator": indicator,
        "detail": "\n\n".join(paragraphs),
        "source": {"label": "Afterward"},
        "suggestions": [{"label": "I will see to it", "uuid": str(uuid4())}],
        "selectionBehavior": "at-most-one",
        "overrideReasons": [
            {"system": AFTERWARD_SYSTEM_PREFIX + "override", "code": code, "display": display}
            for code, display in OVERRIDE_REASONS.items()
        ],
    }


def _format_risk_headline(program: str, probability: float, enough_data: bool) -> str:
    """Return the sentence that states the risk, or that there is too little data to estimate it."""
    outcome = formatting.format_short_outcome(program)
    if not enough_data:
        return f"{TOO_LITTLE_DATA} to estimate the risk of {outcome}"
    return f"Risk of {outcome}: {format_percent(probability)}"


def _format_risk_details(risk: Risk | Assessment) -> list[str]:
    """Return Markdown paragraphs on the base rate, top reasons, missing inputs, notes and model of `risk`."""
    paragraphs = []
    if risk.enough_data:
        if comparison := formatting.format_base_rate_comparison(
            risk.program, risk.probability, risk.usual_rate
        ):
            paragraphs.append(f"The risk is {comparison}.")
        reasons = formatting.select_top_reasons(risk.reasons)
        paragraphs.append("\n".join(f"- {escape_markdown(format_reason(reason))}" for reason in reasons))
    if risk.missing:
        paragraphs.append(escape_markdown(f"Missing: {', '.join(risk.missing)}."))
    paragraphs += map(escape_markdown, risk.notes)
    validation_status = "validated" if risk.validated_here else "**not validated**"
    paragraphs.append(
        f"Model {escape_markdown(f'{risk.program} {risk.model}')}, {validation_status} at this site."
    )
    return list(filter(None, paragraphs))
