"""Builders of small FHIR resources for gateway tests."""

import json


def build_patient(name="p1", **elements):
    return {"resourceType": "Patient", "id": name, "birthDate": "1950-02-03"} | elements


def build_sodium(name="o1", value=131, patient="p1", updated=None, **elements):
    return {
        "resourceType": "Observation",
        "id": name,
        "status": "final",
        "code": {"coding": [{"system": "http://loinc.org", "code": "2951-2"}]},
        "subject": {"reference": patient if ":" in patient else f"Patient/{patient}"},
        "effectiveDateTime": "2024-03-02T08:00:00Z",
        "valueQuantity": {"value": value, "system": "http://unitsofmeasure.org", "code": "mmol/L"},
        **({"meta": {"lastUpdated": updated}} if updated else {}),
        **elements,
    }


def build_encounter(name="e1", patient="p1"):
    return {
        "resourceType": "Encounter",
        "id": name,
        "status": "finished",
        "class": {"system": "http://terminology.hl7.org/CodeSystem/v3-ActCode", "code": "IMP"},
        "subject": {"reference": f"Patient/{patient}"},
        "period": {"start": "2024-03-01T08:00:00Z", "end": "2024-03-05T08:00:00Z"},
    }


def build_bundle(kind, *entries, **elements):
    entries = [{"resource": entry} if "resourceType" in entry else entry for entry in entries]
    return {"resourceType": "Bundle", "type": kind, "entry": entries} | elements


def build_delete_entry(url):
    return {"request": {"method": "DELETE", "url": url}}


def to_ndjson(*resources):
    return "".join(f"{json.dumps(resource)}\n" for resource in resources).encode()


def build_notification(kind, total_event_count, events=(), *entries, status="active"):
    """Return an R4 subscription notification that reports `total_event_count` events so far.

    `events` pairs each event's number with its focus reference, or with None.
    """
    parameters = [
        {"name": "subscription", "valueReference": {"reference": "Subscription/labs"}},
        {"name": "status", "valueCode": status},
        {"name": "type", "valueCode": kind},
        {"name": "events-since-subscription-start", "valueString": str(total_event_count)},
    ]
    for number, focus in events:
        parts = [{"name": "event-number", "valueString": str(number)}]
        parts += [{"name": "focus", "valueReference": {"reference": focus}}] if focus else []
        parameters.append({"name": "notification-event", "part": parts})
    return build_bundle("history", {"resourceType": "Parameters", "parameter": parameters}, *entries)
