"""Builders of small FHIR feeds, and of the charts and feature rows that result."""

import json
from datetime import datetime

from afterward.chart.builder import build_charts
from afterward.features.registry import build_feature_row
from afterward.fhir.bundles import Rejection
from afterward.fhir.parser import FhirParser
from afterward.programs import PROGRAMS
from afterward.site_config.schema import Site
from afterward.snapshots.labels import compute_label
from afterward.snapshots.prediction_points import find_prediction_points

THO = "http://terminology.hl7.org/CodeSystem/"
SNOMED = "http://snomed.info/sct"
MRN = "http://hospital.example/mrn"
UNTIL = "2024-12-01T00:00:00Z"


def to_iso_time(time):
    """Expand a short `time` such as `03-10 12:00` to ISO 8601 in 2024, UTC. Other text is unchanged."""
    return f"2024-{time.replace(' ', 'T')}:00Z" if " " in time else time


def parse_time(time):
    return datetime.fromisoformat(to_iso_time(time)).timestamp()


def build_concept(system, code):
    return {"coding": [{"system": system, "code": code}]}


def build_record_number(value):
    return {"type": build_concept(THO + "v2-0203", "MR"), "system": MRN, "value": value}


def build_meta(time):
    return {"lastUpdated": to_iso_time(time)}


def _build_resource(kind, id, extra_fields):
    return {"resourceType": kind, "id": id, "subject": {"reference": "Patient/p"}} | extra_fields


def build_patient(id="p", born="1950-06-01", **extra_fields):
    return {"resourceType": "Patient", "id": id, "birthDate": born, "gender": "female"} | extra_fields


def build_encounter(id, start, end=None, kind="IMP", priority=None, left=None, **extra_fields):
    """Return an Encounter of patient `p`. `kind` is its class code, and `left` its discharge disposition."""
    fields = {
        "status": "finished" if end else "in-progress",
        "class": {"system": THO + "v3-ActCode", "code": kind},
        "period": {"start": to_iso_time(start)} | ({"end": to_iso_time(end)} if end else {}),
    }
    if priority:
        fields["priority"] = build_concept(THO + "v3-ActPriority", priority)
    if left:
        fields["hospitalization"] = {
            "dischargeDisposition": build_concept(THO + "discharge-disposition", left)
        }
    return _build_resource("Encounter", id, fields | extra_fields)


def build_oncology_encounter(id, start, **extra_fields):
    return build_encounter(
        id, start, start, "AMB", serviceType=build_concept(SNOMED, "394593009"), **extra_fields
    )


def build_condition(id, code, recorded=None, **extra_fields):
    fields = {"code": build_concept("http://hl7.org/fhir/sid/icd-10-cm", code)}
    return _build_resource(
        "Condition", id, fields | ({"recordedDate": to_iso_time(recorded)} if recorded else {}) | extra_fields
    )


def build_observation(id, value, effective, loinc="2951-2", unit="mmol/L", **extra_fields):
    fields = {
        "status": "final",
        "code": build_concept("http://loinc.org", loinc),
        "effectiveDateTime": to_iso_time(effective),
    }
    if value is not None:
        fields["valueQuantity"] = {"value": value, "code": unit, "system": "http://unitsofmeasure.org"}
    return _build_resource("Observation", id, fields | extra_fields)


def build_procedure(id, snomed, performed, **extra_fields):
    fields = {
        "status": "completed",
        "code": build_concept(SNOMED, snomed),
        "performedDateTime": to_iso_time(performed),
    }
    return _build_resource("Procedure", id, fields | extra_fields)


def build_administration(id, administered, **extra_fields):
    fields = {"status": "completed", "effectiveDateTime": to_iso_time(administered)}
    return _build_resource("MedicationAdministration", id, fields | extra_fields)


def build_bundle(kind, *entries):
    return {"resourceType": "Bundle", "type": kind, "entry": list(entries)}


def build_deletion(resource, deleted_at=None):
    response = {"status": "204"} | ({"lastModified": to_iso_time(deleted_at)} if deleted_at else {})
    return build_bundle("history", {"request": {"method": "DELETE", "url": resource}, "response": response})


class ParsedFeed:
    """The charts, counters and rejection reasons from parsing `resources` with the `site` settings."""

    def __init__(self, *resources, until=UNTIL, is_current=False, **site):
        self.site, self.until = Site.model_validate(site), parse_time(until)
        parser = FhirParser(self.site)
        results = [result for resource in resources for result in parser.parse(json.dumps(resource).encode())]
        self.stats = parser.stats
        self.rejected = [result.reason for result in results if isinstance(result, Rejection)]
        facts = [result for result in results if not isinstance(result, Rejection)]
        for arrival, fact in enumerate(facts):
            fact.arrival = float(arrival)
        self.charts = build_charts(facts, self.site, self.until, self.stats.dropped, is_current=is_current)

    def build_rows(self, program="general-discharge"):
        """Return the feature row, with patient, time and label, of each prediction point, by encounter."""
        return {
            point.encounter: build_feature_row(point.build_view(chart))
            | {
                "patient": chart.patient,
                "as_of": point.as_of,
                "label": compute_label(chart, point, self.until),
            }
            for chart in self.charts
            for point in find_prediction_points(chart, PROGRAMS[program], self.until)
            if point.as_of <= self.until
        }

    def get_column(self, name, program="general-discharge"):
        """Return the value of the column `name` in each of the rows of `program`, by encounter."""
        return {encounter: row.get(name) for encounter, row in self.build_rows(program).items()}


def write_feed(directory, *resources, name="feed.ndjson"):
    """Write `resources` to the NDJSON file `name` in `directory`, and return its path."""
    path = directory / name
    path.write_text("".join(json.dumps(resource) + "\n" for resource in resources), encoding="utf-8")
    return path
