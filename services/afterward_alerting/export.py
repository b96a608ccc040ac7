"""Writes the final state of a replay as NDJSON files."""

from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import json

from afterward.batch.export_reader import FhirExport
from afterward.fhir.output.alerts import build_flag_resource, build_task_resource
from afterward.fhir.output.assessments import build_assessment_resource
from afterward.policy.entities import RecordSet
from afterward.site_config.schema import Site
from afterward_alerting.replay import SnapshotScorer, replay_export

OUTPUT_FILE_NAMES = ("RiskAssessment.ndjson", "Flag.ndjson", "Task.ndjson", "rejected.ndjson")
_VALIDATED_PER_BATCH = 10
"""Resources of each type validated per batch. Validating all of them would take 50% longer."""

_encode_lines = json.Encoder().encode_lines


@dataclass
class ReplayCounts:
    assessments: Counter[str] = field(default_factory=Counter)
    """By program, excluding withdrawn assessments."""
    tasks: Counter[str] = field(default_factory=Counter)
    """By status."""

    def format_summary(self) -> str:
        def format_counts(title: str, counts: Counter[str]) -> str:
            parts = ", ".join(f"{count:,} {name}" for name, count in sorted(counts.items()))
            return f"{title}: {counts.total():,}" + (f" ({parts})" if parts else "")

        lines = [format_counts("Assessments", self.assessments), format_counts("Tasks", self.tasks)]
        if self.tasks["failed"]:
            lines.append(
                "'Failed' is FHIR's word for a task whose time ran out: nobody works a replay's list."
            )
        return "\n".join(lines)


def write_replay(export: FhirExport, scorer: SnapshotScorer, directory: Path) -> ReplayCounts:
    """Replay `export`, write the resulting resources to `directory`, and return their counts.

    Existing files are replaced only after all new ones are complete.
    """
    directory.mkdir(parents=True, exist_ok=True)
    total_counts = ReplayCounts()
    with TemporaryDirectory(dir=directory, prefix=".writing-") as staging_directory:
        with ExitStack() as stack:
            *files, rejected = (
                stack.enter_context(Path(staging_directory, name).open("wb")) for name in OUTPUT_FILE_NAMES
            )
            for parts, counts in replay_export(export, scorer, partial(_serialize_records, export.site)):
                for file, part in zip(files, parts, strict=True):
                    file.write(part)
                total_counts.assessments += counts.assessments
                total_counts.tasks += counts.tasks
            rejected.write(_encode_lines(export.rejected))
        for name in OUTPUT_FILE_NAMES:
            Path(staging_directory, name).replace(directory / name)
    return total_counts


def _serialize_records(site: Site, patients: Iterable[RecordSet]) -> tuple[list[bytes], ReplayCounts]:
    """Return the NDJSON of the RiskAssessments, Flags and Tasks of `patients`, in that order, and their
    counts.
    """
    assessments, tasks = [], []
    for records in patients:
        assessments += [assessment for assessment in records.assessments if not assessment.silent]
        tasks += records.tasks
    parts = [
        _encode_lines(
            [
                build_assessment_resource(assessment, site, check=index < _VALIDATED_PER_BATCH)
                for index, assessment in enumerate(assessments)
            ]
        ),
        _encode_lines(
            [
                build_flag_resource(task, check=index < _VALIDATED_PER_BATCH)
                for index, task in enumerate(tasks)
            ]
        ),
        _encode_lines(
            [
                build_task_resource(task, check=index < _VALIDATED_PER_BATCH)
                for index, task in enumerate(tasks)
            ]
        ),
    ]
    programs = Counter(assessment.program for assessment in assessments if not assessment.is_withdrawn)
    return parts, ReplayCounts(programs, Counter(task.status for task in tasks))
