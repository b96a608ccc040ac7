"""Patient-level metrics of the conversation pathway, where many encounters need one timely conversation."""

from dataclasses import dataclass
from math import inf, nan

import numpy as np

from afterward.models.arrays import BoolArray, FloatArray, IntArray
from afterward.timestamps import DAY
from afterward_training.bootstrap import Bootstrap, IntervalEstimate
from afterward_training.report_data import HeldOutSet, Quartiles

MIN_LEAD_TIME_DAYS = 7
RELEVANT_DAYS = 90
"""A conversation counts for a death within this many days, and is not repeated within them."""


@dataclass(frozen=True)
class PatientLevelMetrics:
    """How many patients were flagged in time before death. Field names are keys of `metrics.json`.

    `died` and `conversations` are counts. The three flag rates are fractions of `died`.
    """

    died: int
    conversations: int
    flagged_in_time: IntervalEstimate
    flagged_too_late: IntervalEstimate
    never_flagged: IntervalEstimate
    days_ahead: Quartiles | None
    """The lead time. None without dates of death, when any flag within the horizon counts as timely."""
    needless_per_timely: IntervalEstimate
    """Conversations not followed by a death within `RELEVANT_DAYS`, per patient flagged in time."""


def compute_patient_level_metrics(
    held_out: HeldOutSet, flagged: BoolArray, bootstrap: Bootstrap
) -> PatientLevelMetrics:
    """Compute the patient-level metrics for the mask `flagged` over the rows of `held_out`."""
    days, patient = held_out.days_to_death, held_out.patient
    if days is None or np.isnan(days[held_out.label == 1]).any():
        days, is_near_death = None, held_out.label == 1
        is_timely = flagged & is_near_death
    else:
        is_near_death = days <= RELEVANT_DAYS
        is_timely = flagged & is_near_death & (days >= MIN_LEAD_TIME_DAYS)
    died, flagged_patients, timely_patients = (
        _keep_first_per_patient(patient, rows) for rows in (is_near_death, flagged & is_near_death, is_timely)
    )
    is_conversation = find_conversation_rows(held_out, flagged)
    return PatientLevelMetrics(
        died=int(died.sum()),
        conversations=int(is_conversation.sum()),
        flagged_in_time=bootstrap.estimate_proportion(timely_patients, died),
        flagged_too_late=bootstrap.estimate_ratio(flagged_patients.astype(np.int64) - timely_patients, died),
        never_flagged=bootstrap.estimate_ratio(died.astype(np.int64) - flagged_patients, died),
        days_ahead=None
        if days is None
        else _compute_lead_time_quartiles(patient[is_timely], days[is_timely]),
        needless_per_timely=bootstrap.estimate_ratio(is_conversation & ~is_near_death, timely_patients),
    )


def _keep_first_per_patient(patient: IntArray, rows: BoolArray) -> BoolArray:
    """Return the mask `rows` reduced to its first row for each patient."""
    is_first = np.zeros(len(rows), dtype=bool)
    is_first[np.flatnonzero(rows)[np.unique(patient[rows], return_index=True)[1]]] = True
    return is_first


def find_conversation_rows(held_out: HeldOutSet, flagged: BoolArray) -> BoolArray:
    """Return a mask of the `flagged` rows that would create a conversation task.

    It assumes that each conversation takes place immediately, and is not repeated for `RELEVANT_DAYS`.
    """
    if held_out.as_of is None:
        return _keep_first_per_patient(held_out.patient, flagged)
    is_conversation, last_conversation_times = np.zeros(len(flagged), dtype=bool), dict[int, float]()
    rows = np.flatnonzero(flagged)
    for row in rows[np.argsort(held_out.as_of[rows], kind="stable")]:
        patient, timestamp = held_out.patient[row], held_out.as_of[row]
        if timestamp - last_conversation_times.get(patient, -inf) >= RELEVANT_DAYS * DAY:
            is_conversation[row], last_conversation_times[patient] = True, timestamp
    return is_conversation


def _compute_lead_time_quartiles(patient: IntArray, days: FloatArray) -> Quartiles:
    """Return the quartiles of each patient's longest lead time in `days`."""
    if not len(days):
        return Quartiles(nan, nan, nan)
    order = np.argsort(-days)
    lead_times = days[order][np.unique(patient[order], return_index=True)[1]]
    return Quartiles(*map(float, np.percentile(lead_times, [50, 25, 75])))
