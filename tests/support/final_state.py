"""The final state on which a live system and `replay` must agree, for any order and delay of the feed.

It excludes what depends on the processing history: creation times, `final` against `amended`, earlier risks,
the id of a recreated task, and the due date of a conversation, which counts from an encounter that a delayed
system may never have scored.
"""

import json
from datetime import datetime

from sqlalchemy import select

from afterward.database import tables
from afterward.database.repository import read_records
from afterward.fhir.output.alerts import build_flag_resource, build_task_resource
from afterward.fhir.output.assessments import build_assessment_resource
from afterward.policy.entities import OPEN_STATUSES, Assessment, Task

RESOURCE_TYPES = ("RiskAssessment", "Task", "Flag")


def extract_final_state(resources, now):
    """Return comparable tuples for the current assessments, open Tasks and active Flags in `resources`."""
    state = {resource_type: [] for resource_type in RESOURCE_TYPES}
    for resource in resources:
        if resource["resourceType"] == "RiskAssessment" and resource["status"] != "entered-in-error":
            prediction = resource["prediction"][0]
            start, end = prediction["whenPeriod"]["start"], prediction["whenPeriod"].get("end", "")
            if not end or datetime.fromisoformat(end).timestamp() + 1 > now:
                state["RiskAssessment"].append(
                    (
                        resource["subject"]["reference"],
                        resource["id"],
                        start,
                        end,
                        prediction["probabilityDecimal"],
                    )
                )
        elif resource["resourceType"] == "Task" and resource["status"] in OPEN_STATUSES:
            step = resource["code"]["coding"][0]["code"]
            due = "" if step == "conversation" else resource["restriction"]["period"]["end"]
            team = resource["performerType"][0]["text"]
            state["Task"].append(
                (
                    resource["for"]["reference"],
                    step,
                    resource["status"],
                    resource["focus"]["reference"],
                    due,
                    team,
                )
            )
        elif resource["resourceType"] == "Flag" and resource["status"] == "active":
            state["Flag"].append((resource["subject"]["reference"], resource["code"]["coding"][0]["code"]))
    return {resource_type: sorted(entries) for resource_type, entries in state.items()}


def build_output_resources(assessments, tasks, site):
    serving = [
        build_assessment_resource(assessment, site) for assessment in assessments if not assessment.silent
    ]
    return serving + [build(task) for task in tasks for build in (build_task_resource, build_flag_resource)]


def read_database_state(database, site, now):
    with database.read() as connection:
        assessments = read_records(connection, Assessment, select(tables.assessments))
        tasks = read_records(connection, Task, select(tables.tasks))
    return extract_final_state(build_output_resources(assessments, tasks, site), now)


def read_replay_state(directory, now):
    """Return the final state of the files that `replay` wrote to `directory`."""
    lines = (
        line
        for resource_type in RESOURCE_TYPES
        for line in (directory / f"{resource_type}.ndjson").read_bytes().splitlines()
    )
    return extract_final_state(map(json.loads, lines), now)
