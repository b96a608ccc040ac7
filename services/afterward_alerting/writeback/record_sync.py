"""Writes one record's current state to the FHIR server. Every step is idempotent."""

from collections.abc import Callable
from typing import NamedTuple

from afterward.database.connection import Database
from afterward.database.outbox import OutboxEntry
from afterward.database.repository import find_patient, read_assessment, read_task
from afterward.fhir.output.alerts import build_flag_resource, build_task_resource
from afterward.fhir.output.assessments import build_assessment_resource
from afterward.fhir.output.elements import Json
from afterward.ids import derive_id
from afterward.policy.entities import Assessment, Task
from afterward.site_config.schema import Site
from afterward.site_config.writeback import WritebackSettings
from afterward.timestamps import Clock
from afterward_alerting.writeback.fhir_repository import (
    FhirRepository,
    RemoteResource,
    VersionConflictError,
    WriteRejectedError,
)
from afterward_alerting.writeback.inbound_sync import (
    apply_remote_changes,
    get_remote_closed_status,
    is_own_closing,
)
from afterward_alerting.writeback.patients import (
    find_remote_patient_id,
    replace_feed_references,
    set_patient_reference,
)
from afterward_alerting.writeback.supporting_resources import (
    build_device_resource,
    build_observation_resource,
    build_provenance_resource,
)

_MAX_CONFLICT_RETRIES = 2


class SyncResult(NamedTuple):
    """The record version that the server now has, and the ETag or digest to store as the entry's
    `receipt`.
    """

    version: int
    remote_etag: str | None = None


class RecordSynchronizer:
    def __init__(
        self,
        database: Database,
        site: Site,
        settings: WritebackSettings,
        remote: FhirRepository,
        clock: Clock,
    ) -> None:
        self._database, self._site, self._settings = database, site, settings
        self._remote, self._clock = remote, clock
        self._observation_codes = {code.program: code for code in settings.observations}

    def sync_entry(self, entry: OutboxEntry) -> SyncResult:
        """Write the record of `entry` to the server, reading it again and retrying after a version
        conflict.
        """
        for _ in range(_MAX_CONFLICT_RETRIES):
            try:
                return self._send_record(entry)
            except VersionConflictError:
                continue
        return self._send_record(entry)

    def _send_record(self, entry: OutboxEntry) -> SyncResult:
        """Make one attempt to write the task or assessment of `entry`, skipping it if there is nothing to
        write.
        """
        if entry.kind == "task":
            return SyncResult(entry.version) if self._observation_codes else self._send_task(entry)
        with self._database.read() as connection:
            assessment = read_assessment(connection, entry.id)
        if assessment is None or (assessment.is_withdrawn and self._is_absent_on_server(entry)):
            return SyncResult(entry.version)
        if self._observation_codes:
            return self._send_observation(assessment, entry)
        self._send_assessment(assessment, self._resolve_patient_id(assessment))
        return SyncResult(assessment.version)

    def _is_absent_on_server(self, entry: OutboxEntry) -> bool:
        """Return whether no version of the assessment of `entry` is on the server."""
        if self._observation_codes:
            return entry.receipt is None
        return self._remote.read("RiskAssessment", entry.id).resource is None

    def _send_assessment(self, assessment: Assessment, patient_id: str) -> None:
        """Write the RiskAssessment with its Device and Provenance, unless it was deleted on the server."""
        self._remote.create_if_absent(build_device_resource(assessment))
        existing = self._remote.read("RiskAssessment", assessment.id)
        if not existing.deleted:
            self._update_resource(
                set_patient_reference(build_assessment_resource(assessment, self._site), patient_id), existing
            )
            self._remote.create_if_absent(build_provenance_resource(assessment, assessment))

    def _send_task(self, entry: OutboxEntry) -> SyncResult:
        """Import the staff's changes to the Task, then write its RiskAssessment, Task, Flag and
        Provenance.
        """
        existing = self._remote.read("Task", entry.id)
        with self._database.read() as connection:
            if read_task(connection, entry.id) is None:
                return SyncResult(entry.version)
        apply_remote_changes(self._database, self._site, entry, existing, self._clock())
        with self._database.read() as connection:
            task = read_task(connection, entry.id)
            focus = task and read_assessment(connection, task.assessment)
            reopened = task and is_own_closing(connection, task, entry, existing)
        # An unmapped disposition may mean a death, so such a Task is only updated, never created.
        if not (task and focus) or (
            task.unmapped_disposition and existing.resource is None and not existing.deleted
        ):
            return SyncResult(entry.version)

        patient_id = self._resolve_patient_id(task)
        self._send_assessment(
            focus, patient_id if focus.patient == task.patient else self._resolve_patient_id(focus)
        )
        resource = set_patient_reference(build_task_resource(task), patient_id)
        if not get_remote_closed_status(existing) or reopened:
            remote_etag = self._update_resource(resource, existing, keep_owner=bool(task.owner))
        elif (
            existing.resource
            and existing.resource.get("for", {}).get("reference") != resource["for"]["reference"]
        ):
            # A Task that staff closed is never changed, except to move it to the correct patient.
            remote_etag = self._remote.update(existing.resource | {"for": resource["for"]}, existing)
        else:
            remote_etag = existing.version_token
        flag = self._remote.read("Flag", task.flag_id)
        self._remote.update(set_patient_reference(build_flag_resource(task), patient_id), flag)
        if not (existing.deleted or flag.deleted):
            self._remote.create_if_absent(build_provenance_resource(task, focus))
        return SyncResult(task.version, remote_etag)

    def _send_observation(self, assessment: Assessment, entry: OutboxEntry) -> SyncResult:
        """Create an Observation for `assessment`, unless its value is unchanged since the last one.

        A server that takes only Observations cannot amend them, so each new value is a new resource.
        """
        digest = compute_observation_digest(assessment)
        code = self._observation_codes.get(assessment.program)
        if code is None or digest == entry.receipt:
            return SyncResult(assessment.version, entry.receipt)
        resource = set_patient_reference(
            build_observation_resource(assessment, code, self._site), self._resolve_patient_id(assessment)
        )
        self._write_with_references(resource, self._remote.create_conditionally)
        return SyncResult(assessment.version, digest)

    def _update_resource(
        self, resource: Json, existing: RemoteResource, *, keep_owner: bool = False
    ) -> str | None:
        """Write `resource` over the server's `existing` version, and return the new version token.

        If `keep_owner`, an owner reference that `existing` already has stays a literal reference.
        """
        owner = {"owner": resource["owner"]} if keep_owner and _has_same_owner(resource, existing) else {}
        return self._write_with_references(
            resource, lambda payload: self._remote.update(payload | owner, existing)
        )

    def _write_with_references(self, resource: Json, write: Callable[[Json], str | None]) -> str | None:
        """Call `write` with `resource`, using logical references unless the server accepts the feed's
        literal ones.

        Literal references are tried only in "same-id" mode. The server may still lack a target, and reject
        them.
        """
        if self._settings.patients == "same-id":
            try:
                return write(resource)
            except WriteRejectedError as error:
                if error.status not in (400, 404, 422):
                    raise
        return write(replace_feed_references(resource))

    def _resolve_patient_id(self, record: Assessment | Task) -> str:
        """Return the server's Patient id for the patient of `record`."""
        with self._database.read() as connection:
            patient = find_patient(connection, record.patient)
        if patient is None:
            raise WriteRejectedError("the patient is no longer in the database")
        return find_remote_patient_id(self._remote, self._settings, patient)


def compute_observation_digest(assessment: Assessment) -> str:
    """Return a digest of the fields of `assessment` whose change requires a new Observation.

    It is stored in `outbox.receipt`. A change to the tuple's shape would duplicate Observations.
    """
    fields = assessment.patient, assessment.probability, assessment.enough_data, assessment.is_withdrawn
    return derive_id("value", repr(fields))


def _has_same_owner(resource: Json, existing: RemoteResource) -> bool:
    """Return whether `resource` and the server's `existing` version have the same literal owner reference."""
    remote_owner = (existing.resource or {}).get("owner", {}).get("reference")
    return remote_owner is not None and remote_owner == resource.get("owner", {}).get("reference")
