"""The life cycle of an assessment: created, amended, withdrawn, and finally labeled with its outcome."""

from bisect import bisect_left
from collections.abc import Collection, Iterable
from heapq import nlargest
from math import inf
from operator import attrgetter

from msgspec.structs import replace

from afterward.events import OpenPredictionPoint, Risk, RiskEvent, Snapshot
from afterward.ids import derive_id
from afterward.policy.entities import Assessment
from afterward.policy.record_assignment import get_encounter_ids
from afterward.policy.thresholds import Thresholds
from afterward.programs import PROGRAMS
from afterward.site_config.schema import Site
from afterward.timestamps import Timestamp

MAX_EARLIER_RISKS = 6

_get_prediction_fields = attrgetter("model", "probability", "enough_data")


def reconcile_assessments(
    event: RiskEvent,
    existing: Iterable[Assessment],
    contested_encounters: Collection[str],
    site: Site,
    thresholds: Thresholds,
    now: Timestamp,
) -> list[Assessment]:
    """Return all of the patient's assessments, with `existing` updated to match `event`.

    An unchanged assessment is returned as the same object. `contested_encounters` belong to another
    patient according to a newer snapshot, and get no assessment.
    """
    snapshot = event.snapshot
    open_points = {
        (point.program, point.encounter): point
        for point in snapshot.moments
        if point.encounter not in contested_encounters
    }
    labeled_points = {(point.program, point.encounter): point for point in snapshot.closed}

    # The key is (program, encounter, model). A prediction point has one serving assessment, whose model is
    # None here, and one assessment for each shadow model version.
    by_key: dict[tuple[str, str, str | None], Assessment] = {}
    for assessment in existing:
        point_key = assessment.program, assessment.encounter
        if (
            assessment.is_withdrawn
            or point_key in open_points
            or _is_valid_without_program(assessment, snapshot)
        ):
            pass
        elif labeled := labeled_points.get(point_key):
            label, horizon_end = labeled.label, labeled.horizon_end
            if not assessment.matured or (assessment.label, assessment.horizon_end) != (label, horizon_end):
                assessment = replace(assessment, matured=True, label=label, horizon_end=horizon_end)
        elif assessment.horizon_end is None or assessment.horizon_end >= snapshot.covers_from:
            assessment = replace(assessment, status="entered-in-error")
        by_key[*point_key, assessment.model if assessment.silent else None] = assessment

    for risk in event.risks:
        point_key = risk.program, risk.encounter
        if point_key not in open_points or risk.program not in PROGRAMS:
            continue
        key = *point_key, None if risk.may_alert else risk.model
        by_key[key] = _build_assessment(
            by_key.get(key), open_points[point_key], risk, snapshot, site, thresholds, now
        )
        # Disabling a program keeps its assessments. Demoting a version to shadow mode withdraws them.
        if not risk.may_alert and (serving := by_key.get((*point_key, None))) and serving.model == risk.model:
            by_key[*point_key, None] = replace(serving, status="entered-in-error")
    return _attach_earlier_risks(list(by_key.values()))


def _is_valid_without_program(assessment: Assessment, snapshot: Snapshot) -> bool:
    """Return whether `assessment` belongs to a removed program and is still valid.

    A removed program has no prediction points, so its assessment is kept unless the stay contradicts it.
    """
    if assessment.program in PROGRAMS:
        return False
    if assessment.kind == "contact" or (assessment.horizon_end or inf) <= snapshot.now:
        return True
    return any(
        stay.encounter == assessment.encounter and (stay.end is None) == (assessment.horizon_end is None)
        for stay in snapshot.stays
    )


def find_immutable_assessments(existing: Iterable[Assessment], snapshot: Snapshot) -> list[Assessment]:
    """Return the assessments that no later snapshot of this chart can change or list as an earlier risk."""
    encounter_ids = get_encounter_ids(snapshot)
    expired = [
        assessment
        for assessment in existing
        if assessment.encounter not in encounter_ids
        and (assessment.horizon_end or inf) < snapshot.covers_from
    ]
    trend_ids = set()
    for program in {assessment.program for assessment in expired}:
        trend = [
            assessment
            for assessment in expired
            if assessment.program == program
            and assessment.enough_data
            and not (assessment.silent or assessment.is_withdrawn)
        ]
        latest = nlargest(MAX_EARLIER_RISKS, trend, key=attrgetter("as_of", "probability"))
        trend_ids |= {assessment.id for assessment in latest}
    return [assessment for assessment in expired if assessment.id not in trend_ids]


def _build_assessment(
    previous: Assessment | None,
    point: OpenPredictionPoint,
    risk: Risk,
    snapshot: Snapshot,
    site: Site,
    thresholds: Thresholds,
    now: Timestamp,
) -> Assessment:
    """Return the assessment of `risk` at `point`: `previous` itself if nothing changed, else a new record.

    A change of model, probability, `enough_data` or time sets the status to "amended". The threshold is
    looked up again only then, or if the team changed.
    """
    pathway = PROGRAMS[point.program].pathway
    team = site.pathways.get_settings(pathway).select_team(point.facility, point.program)
    is_same_prediction = (
        previous
        and not previous.is_withdrawn
        and (_get_prediction_fields(previous), previous.as_of) == (_get_prediction_fields(risk), point.as_of)
    )
    updated = Assessment(
        id=previous.id if previous else _derive_assessment_id(risk),
        silent=not risk.may_alert,
        patient=snapshot.patient,
        origin=previous.origin if previous else snapshot.patient,
        program=point.program,
        pathway=pathway,
        kind=point.kind,
        encounter=point.encounter,
        as_of=point.as_of,
        horizon_end=point.horizon_end,
        status="final" if not previous else previous.status if is_same_prediction else "amended",
        model=risk.model,
        probability=risk.probability,
        threshold=(
            previous.threshold
            if previous and is_same_prediction and previous.team == team
            else thresholds.get_threshold(pathway, team, point.as_of)
        ),
        usual_rate=risk.usual_rate,
        enough_data=risk.enough_data,
        validated_here=risk.validated_here,
        reasons=risk.reasons,
        missing=risk.missing,
        notes=risk.notes,
        earlier=previous.earlier if previous else (),
        row=point.row,
        team=team,
        facility=point.facility,
        clinician=point.clinician,
        clinician_name=point.clinician_name,
        history=point.history,
        coding_lag_hours=point.coding_lag_hours,
        simulated=snapshot.simulated,
        modified=previous.modified if previous else now,
        version=previous.version if previous else 1,
    )
    return previous if previous and updated == previous else updated


def _derive_assessment_id(risk: Risk) -> str:
    """Return the id of the assessment of `risk`. It excludes the patient id, so that it survives a merge."""
    return derive_id("risk", risk.program, risk.encounter, *(() if risk.may_alert else (risk.model,)))


def _attach_earlier_risks(assessments: list[Assessment]) -> list[Assessment]:
    """Return `assessments` with `earlier` set on each unlabeled oncology encounter to the risks before it.

    Assessments with too little data are excluded from those risks, since they would suggest a false trend.
    """
    contacts = [
        contact
        for contact in assessments
        if contact.kind == "contact" and not (contact.silent or contact.is_withdrawn)
    ]
    updated_by_id = {}
    for program in {contact.program for contact in contacts if not contact.matured}:
        series = [contact for contact in contacts if contact.program == program]
        trend = sorted((contact.as_of, contact.probability) for contact in series if contact.enough_data)
        for assessment in series:
            if not assessment.matured:
                end_index = bisect_left(trend, (assessment.as_of,))
                earlier = tuple(trend[max(0, end_index - MAX_EARLIER_RISKS) : end_index])
                if earlier != assessment.earlier:
                    updated_by_id[assessment.id] = replace(assessment, earlier=earlier)
    return (
        [updated_by_id.get(contact.id, contact) for contact in assessments] if updated_by_id else assessments
    )
