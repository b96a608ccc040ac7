"""Conversion of database records to the API's FHIR resources."""

from collections.abc import Sequence

from sqlalchemy import Connection

from afterward.database.activity import Activity, load_task_activity
from afterward.fhir.output.alerts import build_flag_resource, build_task_resource
from afterward.fhir.output.assessments import build_assessment_resource
from afterward.fhir.output.elements import Json, build_element, sanitize_text
from afterward.policy.entities import Assessment, Task
from afterward.site_config.schema import Site
from afterward.timestamps import to_iso
from afterward_worklist.api.resource_types import ResourceType

_NOT_APPLIED_SUFFIX = " [Not applied: the task had changed]"


def build_resources(
    connection: Connection, site: Site, resource_type: ResourceType, records: Sequence[Task | Assessment]
) -> list[Json]:
    """Return `records` as FHIR resources of `resource_type`. A Task includes the notes in its activity."""
    activity = load_task_activity(
        connection, [record.id for record in records] if resource_type == "Task" else []
    )

    def build_resource(record: Task | Assessment) -> Json:
        if isinstance(record, Assessment):
            return build_assessment_resource(record, site)
        if resource_type == "Flag":
            return build_flag_resource(record)
        return build_task_resource(record) | build_element(note=_build_annotations(activity[record.id]))

    return list(map(build_resource, records))


def _build_annotations(activity: Sequence[Activity]) -> list[Json]:
    """Return a FHIR Annotation for each note in `activity`, marking those whose action was not applied."""
    return [
        build_element(
            authorString=sanitize_text(entry.actor_name),
            time=to_iso(entry.at),
            text=note_text + ("" if entry.applied else _NOT_APPLIED_SUFFIX),
        )
        for entry in activity
        if (note_text := sanitize_text(entry.note))
    ]
