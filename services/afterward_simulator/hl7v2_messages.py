"""Convert a patient's records to HL7 v2.5.1 messages.

Prescriptions and a procedure's intent have no field in ADT, BAR, ORU or SIU messages, and are omitted.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from afterward.timestamps import Timestamp
from afterward_simulator import records, segments
from afterward_simulator.record_builder import build_records
from afterward_simulator.trajectories import SimulatedEncounter, Trajectory


class TimedMessage(NamedTuple):
    """One message, in which every segment ends with a carriage return, and the time at which it is sent."""

    sent: Timestamp
    text: str


def build_hl7v2_messages(trajectory: Trajectory, until: Timestamp) -> list[TimedMessage]:
    """Return all of one patient's messages that are sent by `until`, in time order."""
    converter = _RecordConverter(trajectory)
    return [message for record in build_records(trajectory, until) for message in converter.convert(record)]


class _RecordConverter:
    """Converts one patient's records, which must be in time order."""

    def __init__(self, trajectory: Trajectory) -> None:
        self._trajectory = trajectory
        self._patient_segment = segments.format_pid(trajectory, is_dead=False)
        self._message_numbers = count(1)
        self._visits = {leg.id: leg for stay in trajectory.stays for leg in stay.legs}
        self._intensive_care_visit_ids: set[str] = set()
        self._procedure_segments: defaultdict[str, list[str]] = defaultdict(list)
        """By visit id. Each message has all of the visit's procedures so far (snapshot mode)."""
        self._unbooked_visits = sorted(
            (visit for visit in trajectory.visits if visit.kind == "AMB"), key=lambda visit: -visit.start
        )

    def convert(self, record: records.Record) -> Iterator[TimedMessage]:
        """Yield the messages for `record`."""
        trajectory, sent = self._trajectory, record.sent
        match record:
            case records.PanelRecord(visit=visit):
                visit_segments = [self._format_pv1(visit, sent)] if visit else []
                yield self._build_message(
                    "ORU^R01^ORU_R01", sent, *visit_segments, *segments.format_panel(record)
                )
            case records.SimulatedRecord(is_dead=False):
                coverage = segments.format_in1(trajectory.person.payer)
                yield self._build_message("ADT^A28^ADT_A05", sent, segments.NO_VISIT, coverage)
            case records.SimulatedRecord():
                self._patient_segment = segments.format_pid(trajectory, is_dead=True)
                yield self._build_message("ADT^A31^ADT_A05", sent, segments.NO_VISIT)
            case records.EncounterRecord():
                yield from self._convert_encounter(record)
            case records.DiagnosesRecord(_, None, terms):
                diagnoses = segments.format_diagnoses(terms.values(), sent)
                yield self._build_message("ADT^A31^ADT_A05", sent, segments.NO_VISIT, *diagnoses)
            case records.DiagnosesRecord(_, SimulatedEncounter() as visit, terms):
                diagnoses = segments.format_diagnoses(terms.values(), sent)
                yield self._build_message("BAR^P05^BAR_P05", sent, self._format_pv1(visit, sent), *diagnoses)
            case records.ProcedureRecord(_, id_, visit, term):
                procedures = self._procedure_segments[visit.id]
                procedures.append(segments.format_pr1(len(procedures) + 1, id_, term, sent))
                yield self._build_message("ADT^A08^ADT_A01", sent, self._format_pv1(visit, sent), *procedures)

    def _convert_encounter(self, record: records.EncounterRecord) -> Iterator[TimedMessage]:
        """Yield an admission, registration, transfer or discharge, and then any booking of the next visit."""
        sent, visit, is_finished = record
        if visit.part_of:
            self._intensive_care_visit_ids ^= {visit.part_of}
            yield self._build_message(
                "ADT^A02^ADT_A02", sent, self._format_pv1(self._visits[visit.part_of], sent)
            )
            return
        if is_finished:
            message_type = "ADT^A03^ADT_A03"
        else:
            message_type = "ADT^A01^ADT_A01" if visit.kind == "IMP" else "ADT^A04^ADT_A01"
        visit_segment = segments.format_pv1(self._trajectory, visit, is_finished=is_finished)
        reason_segments = [segments.format_pv2(visit.reason)] if visit.reason else []
        yield self._build_message(message_type, sent, visit_segment, *reason_segments)
        if is_finished and visit.kind == "AMB":
            while self._unbooked_visits and self._unbooked_visits[-1].start <= sent:
                self._unbooked_visits.pop()
            if self._unbooked_visits:
                schedule, *resources = segments.format_booking(self._trajectory, self._unbooked_visits.pop())
                yield self._build_message("SIU^S12^SIU_S12", sent, *resources, before_patient=schedule)

    def _format_pv1(self, visit: SimulatedEncounter, sent: Timestamp) -> str:
        """Format the PV1 of `visit` as it is at `sent`."""
        return segments.format_pv1(
            self._trajectory,
            visit,
            is_finished=visit.end <= sent,
            in_intensive_care=visit.id in self._intensive_care_visit_ids,
        )

    def _build_message(
        self, message_type: str, sent: Timestamp, *body: str, before_patient: str | None = None
    ) -> TimedMessage:
        """Build a message of MSH, `before_patient` (by default the EVN of ADT and BAR), PID and `body`."""
        control_id = f"{self._trajectory.id.upper()}-M{next(self._message_numbers)}"
        header = [segments.format_msh(message_type, control_id, sent)]
        if before_patient:
            header.append(before_patient)
        elif message_type.startswith(("ADT", "BAR")):
            header.append(segments.format_evn(message_type, sent))
        return TimedMessage(sent, "\r".join((*header, self._patient_segment, *body, "")))
