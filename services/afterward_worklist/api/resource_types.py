"""The resource types that the API serves, and their search parameters."""

from typing import Literal, NamedTuple

from sqlalchemy import ColumnElement, Table, case, func, literal

from afterward.database.tables import assessments, tasks
from afterward.fhir.output.elements import AFTERWARD_SYSTEM_PREFIX
from afterward.policy.entities import Assessment, Task
from afterward_worklist.api.search_filters import (
    SearchFilter,
    filter_by_owner,
    make_date_filter,
    make_patient_filter,
    make_reference_filter,
    make_token_filter,
)

type ResourceType = Literal["Task", "Flag", "RiskAssessment"]


class SearchParameter(NamedTuple):
    """A FHIR search parameter: its type, the builder of its SQL condition, and its published description."""

    type: Literal["token", "reference", "date"]
    build_condition: SearchFilter
    documentation: str


class ResourceDefinition(NamedTuple):
    """The table, record class and search parameters of one resource type."""

    table: Table
    record_type: type[Task | Assessment]
    parameters: dict[str, SearchParameter]


def _build_common_parameters(table: Table, id_column: ColumnElement[str]) -> dict[str, SearchParameter]:
    """Return the search parameters of all resource types, for `table` and its resource id `id_column`."""
    patient = SearchParameter(
        "reference",
        make_patient_filter(table.c.patient),
        "The patient. A merged patient's id resolves to the survivor. `.identifier` takes a record number.",
    )
    return {
        "_id": SearchParameter("token", make_token_filter(id_column), "The resource id."),
        "identifier": SearchParameter(
            "token",
            make_token_filter(id_column, AFTERWARD_SYSTEM_PREFIX + "id"),
            "The identifier, whose value is the resource id.",
        ),
        "_lastUpdated": SearchParameter(
            "date", make_date_filter(table.c.modified), "The time of the last change."
        ),
        "patient": patient,
        "subject": patient,
        "pathway": SearchParameter(
            "token",
            make_token_filter(table.c.pathway, AFTERWARD_SYSTEM_PREFIX + "pathway"),
            "Non-standard: the pathway.",
        ),
    }


def _build_encounter_parameter(table: Table) -> SearchParameter:
    return SearchParameter(
        "reference",
        make_reference_filter(table.c.encounter, "Encounter"),
        "The inpatient stay or oncology encounter.",
    )


_task, _assessment = tasks.c, assessments.c
_FLAG_ID = literal("flag") + func.substr(_task.id, len("task") + 1)
_FLAG_STATUS = case((_task.flag_ended.is_(None), "active"), else_="inactive")
_FHIR_SYSTEM_PREFIX = "http://hl7.org/fhir/"

RESOURCE_DEFINITIONS: dict[ResourceType, ResourceDefinition] = {
    "Task": ResourceDefinition(
        tasks,
        Task,
        _build_common_parameters(tasks, _task.id)
        | {
            "status": SearchParameter(
                "token",
                make_token_filter(_task.status, _FHIR_SYSTEM_PREFIX + "task-status"),
                "The task status.",
            ),
            "code": SearchParameter(
                "token", make_token_filter(_task.step, AFTERWARD_SYSTEM_PREFIX + "step"), "The pathway step."
            ),
            "performer": SearchParameter(
                "token", make_token_filter(_task.pathway, AFTERWARD_SYSTEM_PREFIX + "pathway"), "The pathway."
            ),
            "owner": SearchParameter(
                "reference", filter_by_owner, "A reference, or the value of the owner's identifier."
            ),
            "focus": SearchParameter(
                "reference",
                make_reference_filter(_task.assessment, "RiskAssessment"),
                "The RiskAssessment that the task references.",
            ),
            "encounter": _build_encounter_parameter(tasks),
            "authored-on": SearchParameter("date", make_date_filter(_task.authored), "The creation time."),
            "modified": SearchParameter(
                "date", make_date_filter(_task.modified), "The time of the last change."
            ),
            "due": SearchParameter(
                "date", make_date_filter(_task.due), "Non-standard: the end of `restriction.period`."
            ),
        },
    ),
    "Flag": ResourceDefinition(
        tasks,
        Task,
        _build_common_parameters(tasks, _FLAG_ID)
        | {
            "status": SearchParameter(
                "token",
                make_token_filter(_FLAG_STATUS, _FHIR_SYSTEM_PREFIX + "flag-status"),
                "The flag status, as defined in FHIR R5.",
            )
        },
    ),
    "RiskAssessment": ResourceDefinition(
        assessments,
        Assessment,
        _build_common_parameters(assessments, _assessment.id)
        | {
            "status": SearchParameter(
                "token",
                make_token_filter(_assessment.status, _FHIR_SYSTEM_PREFIX + "observation-status"),
                "Non-standard: the assessment status.",
            ),
            "method": SearchParameter(
                "token",
                make_token_filter(_assessment.program, AFTERWARD_SYSTEM_PREFIX + "program"),
                "The program.",
            ),
            "encounter": _build_encounter_parameter(assessments),
            "date": SearchParameter(
                "date", make_date_filter(_assessment.as_of), "The time of the prediction point."
            ),
        },
    ),
}
