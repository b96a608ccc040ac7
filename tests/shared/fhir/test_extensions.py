"""Admission details, dispositions and treatment intent that are sent in extensions."""

import pytest
from pydantic import ValidationError

from tests.support.fhir_builders import (
    ParsedFeed,
    build_concept,
    build_encounter,
    build_oncology_encounter,
    build_patient,
    build_procedure,
)

UK = "https://fhir.hl7.org.uk/"
MII = "https://www.medizininformatik-initiative.de/fhir/ext/modul-onko/"


def build_uk_extension(name, code):
    value = build_concept(f"{UK}CodeSystem/UKCore-{name}England", code)
    return [{"url": f"{UK}StructureDefinition/Extension-UKCore-{name}", "valueCodeableConcept": value}]


def build_german_extension(name, **codes):
    parts = [
        {
            "url": part,
            "valueCoding": {"system": f"http://fhir.de/CodeSystem/dkgev/{name}{part}", "code": code},
        }
        for part, code in codes.items()
    ]
    return [{"url": f"http://fhir.de/StructureDefinition/{name}", "extension": parts}]


def parse_visit(site=None, **fields):
    """Return the stored fact of one Encounter with the extra `fields`, parsed with the `site` settings."""
    [chart] = ParsedFeed(
        build_patient(), build_encounter("e", "03-10 12:00", "03-15 12:00", **fields), **site or {}
    ).charts
    return chart.visits.all[0]


def parse_german_discharge(code):
    extension = build_german_extension("Entlassungsgrund", DritteStelle="9", ErsteUndZweiteStelle=code)
    return parse_visit(hospitalization={"dischargeDisposition": {"extension": extension}})


def test_every_german_discharge_reason_is_mapped():
    dispositions = {code: parse_german_discharge(f"{code:02}").disposition for code in range(1, 31)}
    assert None not in dispositions.values()
    assert [dispositions[code] for code in (2, 4, 5, 7, 8, 10, 11)] == [
        "home", "against-advice", "still-a-patient", "died", "acute-transfer", "nursing-facility", "hospice",
    ]  # fmt: skip
    assert parse_german_discharge("77").unmapped_disposition == "77"


def test_german_emergency_admission_is_urgent():
    extension = build_german_extension("Aufnahmegrund", ErsteUndZweiteStelle="01", VierteStelle="7")
    assert parse_visit(extension=extension).priority == "urgent"


@pytest.mark.parametrize(
    ("code", "kind", "priority"),
    [("11", "inpatient", "elective"), ("2D", "inpatient", "urgent"), ("31", "other", None)],
)
def test_uk_admission_method(code, kind, priority):
    visit = parse_visit(hospitalization={"extension": build_uk_extension("AdmissionMethod", code)})
    assert (visit.kind, visit.priority) == (kind, priority)


@pytest.mark.parametrize(
    ("method", "destination", "expected"),
    [
        ("4", "19", ("died", None)),
        ("1", "88", ("hospice", None)),
        ("2", "88", ("hospice", None)),
        ("1", "51", ("acute-transfer", None)),
        ("1", "00", (None, "00")),
    ],
)
def test_uk_discharge_method_and_destination(method, destination, expected):
    disposition = build_concept(f"{UK}CodeSystem/UKCore-DischargeDestinationEngland", destination)
    visit = parse_visit(
        extension=build_uk_extension("DischargeMethod", method),
        hospitalization={"dischargeDisposition": disposition},
    )
    assert (visit.disposition, visit.unmapped_disposition) == expected


@pytest.mark.parametrize("therapy", ["systemische-therapie", "strahlentherapie", "operation"])
@pytest.mark.parametrize("code", ["P", "K"])
def test_german_palliative_intent(therapy, code):
    extension = {
        "url": f"{MII}StructureDefinition/mii-ex-onko-{therapy}-intention",
        "valueCodeableConcept": build_concept(f"{MII}CodeSystem/mii-cs-onko-intention", code),
    }
    treatment = build_procedure("t", "367336001", "02-01 12:00", extension=[extension])
    feed = ParsedFeed(build_patient(), treatment, build_oncology_encounter("c", "03-10 12:00"))
    assert bool(feed.build_rows("oncology-mortality")) == (code == "P")


@pytest.mark.parametrize("value", [{"valueCode": "H"}, {"valueString": "H"}, {"valueCoding": {"code": "H"}}])
def test_site_adds_an_extension(value):
    extension = [{"url": "https://hospital.example/exit", **value}]
    codes = {
        "extensions": {"https://hospital.example/exit": "dispositions"},
        "dispositions": {"H": "hospice"},
    }
    assert parse_visit(extension=extension).disposition is None
    assert parse_visit({"codes": codes}, extension=extension).disposition == "hospice"


@pytest.mark.parametrize("extensions", [{"https://hospital.example/exit": "labs"}, {"": "dispositions"}])
def test_invalid_extension_row_is_rejected(extensions):
    with pytest.raises(ValidationError, match="extensions"):
        ParsedFeed(codes={"extensions": extensions})


@pytest.mark.parametrize(
    ("disposition", "ignore", "expected"),
    [
        (build_concept("https://hospital.example", "EXP"), [], "EXP"),
        ({"coding": [{"code": "20", "display": "Verstorben"}]}, [], "20 (Verstorben)"),
        ({"text": "See note"}, [], "See note"),
        ({"text": "x" * 500}, [], "x" * 64),
        (build_concept("https://hospital.example", "NA"), ["NA"], None),
        ({"text": "Expired"}, [], None),
        ({}, [], None),
    ],
)
def test_unmapped_disposition_is_kept_as_sent(disposition, ignore, expected):
    visit = parse_visit({"codes": {"ignore": ignore}}, hospitalization={"dischargeDisposition": disposition})
    assert visit.unmapped_disposition == expected
