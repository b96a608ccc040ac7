"""Factories for tasks, which the real alerting handler creates, and for CDS Hooks requests."""

from uuid import uuid4

from afterward.events import PatientIdentity, Reason
from tests.support.alerting_harness import (
    AlertingHarness,
    build_scored_contact,
    build_scored_point,
    build_stay,
)

LIVE = {"transition": {"live": True, "weekly_capacity": 500}, "conversation": {"live": True, "harm_ratio": 4}}
REASONS = (
    Reason(feature="sodium_min", label="Lowest sodium", value=128.0, unit="mmol/L", effect=0.4),
    Reason(feature="cirrhosis", label="Cirrhosis", value=1.0, effect=0.2),
    Reason(feature="age", label="Age", value=41.0, unit="years", effect=-0.3),
)


class TaskFactory(AlertingHarness):
    """An alerting harness that creates tasks from one-line descriptions of patients."""

    def create_discharge(
        self, patient, probability=0.4, *, day=5, name=None, record_number=None, facility=None, **risk_fields
    ):
        """Process a scored three-day stay that ends on day `day`. Return its transition task, or None.

        `risk_fields` override the fields of the risk.
        """
        stay = build_stay(day - 3, day, f"stay-{patient}")
        scored_point = build_scored_point(
            stay, probability, point_fields={"facility": facility}, **_add_risk_defaults(risk_fields)
        )
        return self._find_task(
            self.process_event(
                day,
                [stay],
                scored_point,
                patient=patient,
                identity=_build_identity(patient, name, record_number),
            )
        )

    def create_oncology_visit(
        self, patient, probability=0.37, *, name=None, stays=(), other_points=(), **risk_fields
    ):
        """Process a scored oncology encounter on day 5. Return its conversation task, or None.

        `other_points` are further scored prediction points of the patient, such as those of `stays`.
        """
        clinician_fields = {"clinician": "Practitioner/treating", "clinician_name": "Dr Treating"}
        scored_point = build_scored_contact(
            5, probability, point_fields=clinician_fields, **_add_risk_defaults(risk_fields)
        )
        records = self.process_event(
            5,
            stays,
            scored_point,
            *other_points,
            patient=patient,
            identity=_build_identity(patient, name, None),
        )
        return self._find_task(records, "conversation")

    def _find_task(self, records, pathway="transition"):
        return next((task for task in records.tasks if task.pathway == pathway), None)

    def reload_task(self, task):
        """Return the current database state of `task`."""
        return next(stored_task for stored_task in self.tasks if stored_task.id == task.id)


def _add_risk_defaults(risk_fields):
    """Return `risk_fields` with default reasons and a default base rate."""
    return {"reasons": REASONS, "usual_rate": 0.16} | risk_fields


def _build_identity(patient, name, record_number):
    return PatientIdentity(
        name=name or f"Name {patient}",
        record_number=record_number or f"n-{patient}",
        record_system="urn:test:mrn",
        phone="+1 555 0100",
    )


def build_hook_request(
    patient, *, hook="patient-view", user="Practitioner/ward", encounter=None, **extra_fields
):
    """Return the body of a CDS Hooks request. `extra_fields` are added at the top level."""
    context = {"userId": user, "patientId": patient} | ({"encounterId": encounter} if encounter else {})
    return {"hook": hook, "hookInstance": str(uuid4()), "context": context} | extra_fields
