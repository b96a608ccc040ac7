"""Convert a patient's records to FHIR messages."""

from collections.abc import Iterator

from afterward.timestamps import Timestamp
from afterward_simulator import records, resources
from afterward_simulator.record_builder import build_records
from afterward_simulator.resources import ResourceMessage, format_references
from afterward_simulator.trajectories import Trajectory


def build_fhir_messages(trajectory: Trajectory, until: Timestamp) -> list[ResourceMessage]:
    """Return every version of the patient's resources that is sent by `until`, in time order."""
    return [
        message
        for record in build_records(trajectory, until)
        for message in _convert_record(trajectory, record)
    ]


def _convert_record(trajectory: Trajectory, record: records.Record) -> Iterator[ResourceMessage]:
    match record:
        case records.PanelRecord():
            panel_fields = resources.format_panel_fields(
                format_references(trajectory, record.visit),
                record.category,
                record.taken_at,
                record.issued_at,
            )
            for id_, result in record.results.items():
                yield resources.build_observation(
                    id_, panel_fields, _format_result(result), record.sent, corrected=record.is_correction
                )
        case records.SimulatedRecord(is_dead=is_dead):
            yield resources.build_patient(trajectory, dead=is_dead)
            if not is_dead:
                yield resources.build_coverage(trajectory)
        case records.EncounterRecord(_, visit, is_finished):
            yield resources.build_encounter(trajectory, visit, finished=is_finished)
        case records.DiagnosesRecord(sent, coded_visit, terms):
            references = format_references(trajectory, coded_visit)
            for id_, term in terms.items():
                yield resources.build_condition(id_, references, term, sent, is_chronic=coded_visit is None)
        case records.ProcedureRecord(sent, id_, visit, term, intent):
            yield resources.build_procedure(id_, format_references(trajectory, visit), term, sent, intent)
        case records.PrescriptionRecord(sent, id_, visit, drug):
            yield resources.build_medication_request(id_, format_references(trajectory, visit), drug, sent)


def _format_result(result: records.Result) -> str:
    match result:
        case records.SimulatedMeasurement():
            return resources.format_measurement(*result)
        case records.BloodPressure():
            return resources.format_blood_pressure(*result)
        case records.CodedResult():
            return resources.format_coded_result(*result)
