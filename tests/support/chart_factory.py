"""A factory for small charts, parsed from FHIR resources."""

import json

from afterward.batch.export_reader import read_export
from afterward.timestamps import to_iso
from tests.support.alerting_harness import to_timestamp


def build_inpatient_chart(directory, site, patient, *, since, until, emergency=True, sodium=()):
    """Return the chart on day `until` of a patient whose ongoing stay `stay-PATIENT` began on day `since`.

    `sodium` holds one value in mmol/L per day from admission. The NDJSON file is written to `directory`.
    """
    subject = {"reference": f"Patient/{patient}"}
    priority = {
        "system": "http://terminology.hl7.org/CodeSystem/v3-ActPriority",
        "code": "EM" if emergency else "EL",
    }
    resources = [
        {"resourceType": "Patient", "id": patient, "birthDate": "1950-02-03", "gender": "female"}
        | {"name": [{"given": ["Name"], "family": patient}]},
        {
            "resourceType": "Encounter",
            "id": f"stay-{patient}",
            "status": "in-progress",
            "class": {"system": "http://terminology.hl7.org/CodeSystem/v3-ActCode", "code": "IMP"},
            "priority": {"coding": [priority]},
            "subject": subject,
            "period": {"start": to_iso(to_timestamp(since))},
        },
        *(
            {
                "resourceType": "Observation",
                "id": f"sodium-{patient}-{day_offset}",
                "status": "final",
                "code": {"coding": [{"system": "http://loinc.org", "code": "2951-2"}]},
                "subject": subject,
                "effectiveDateTime": to_iso(to_timestamp(since + day_offset)),
                "valueQuantity": {"value": value, "system": "http://unitsofmeasure.org", "code": "mmol/L"},
            }
            for day_offset, value in enumerate(sodium)
        ),
    ]
    export_path = directory / f"{patient}.ndjson"
    export_path.write_text("\n".join(map(json.dumps, resources)))
    (chart,) = read_export([export_path], site, to_iso(to_timestamp(until))).iter_charts()
    return chart
