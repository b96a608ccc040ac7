"""A feed with one patient for each cause that `explain` names. A patient's id is the cause."""

from tests.support.embedded_harness import build_high_risk_discharge, build_subject
from tests.support.fhir_builders import (
    build_concept,
    build_condition,
    build_encounter,
    build_observation,
    build_oncology_encounter,
    build_patient,
    build_record_number,
)

LOCAL_SYSTEM = "urn:test:local"


def build_case(patient, born="1950-06-01", facility="north", **encounter_fields):
    """Return a high-risk discharge of `patient`, with `encounter_fields` set on its Encounter."""
    person, condition, encounter = build_high_risk_discharge(
        patient, name=[{"family": f"Family-{patient}"}], identifier=[build_record_number(f"n-{patient}")]
    )
    if born is None:
        del person["birthDate"]
    else:
        person["birthDate"] = born
    provider = {"serviceProvider": {"reference": f"Organization/{facility}"}}
    return [person, condition, encounter | provider | encounter_fields]


def build_disposition(code):
    return build_encounter("e", "03-01 08:00", left=code)["hospitalization"]


FEED = [
    *build_case("raised"),
    *build_case("class", **{"class": {"system": LOCAL_SYSTEM, "code": "ACUTE-7"}}),
    *build_case("observation", **{"class": build_encounter("e", "03-01 08:00", kind="OBSENC")["class"]}),
    *build_case("unborn", born=None),
    *build_case("open", status="in-progress"),
    *build_case("startless", period={"end": "2024-03-15T12:00:00Z"}),
    *build_case("future", period={"start": "2024-03-01T08:00:00Z", "end": "2099-03-15T12:00:00Z"}),
    *build_case("child", born="2015-01-01"),
    *build_case("hospice", hospitalization=build_disposition("hosp")),
    *build_case("transfer", hospitalization=build_disposition("other-hcf")),
    *build_case("south", facility="south"),
    build_oncology_encounter("raised-visit", "03-16 09:00", **build_subject("raised")),
    build_patient("low", name=[{"family": "Müller"}], identifier=[build_record_number("n-low")]),
    build_encounter("low-1", "03-14 08:00", "03-14 20:00", priority="EL", **build_subject("low")),
    build_encounter("low-2", "03-14 23:00", "03-15 08:00", **build_subject("low")),
    build_condition("low-c", "", "03-14 08:00", **build_subject("low"))
    | {"code": build_concept(LOCAL_SYSTEM, "DX-9")},
    build_observation(
        "low-lab", 1, "03-14 09:00", code=build_concept(LOCAL_SYSTEM, "LAB-3"), **build_subject("low")
    ),
    build_observation("low-unit", 1, "03-14 09:00", unit="furlong", **build_subject("low")),
    build_observation("low-bad", 1, "03-14 09:00", status="done", **build_subject("low")),
    build_observation(
        "other", 1, "03-14 09:00", code=build_concept(LOCAL_SYSTEM, "LAB-4"), **build_subject("lower")
    ),
]
