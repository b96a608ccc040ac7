"""The bundled code lists resolve diagnosis, treatment and Encounter codes as their standards define."""

import re
from collections import Counter

import pytest

from afterward.site_config.code_resolver import CodeResolver
from afterward.site_config.codes import CodeSettings
from afterward.terminology.code_lists import lookup_groups
from afterward.terminology.csv_loader import read_bundled_table
from afterward.terminology.groups import GROUPS
from afterward.terminology.systems import is_loinc, is_snomed, normalize_code

RESOLVER = CodeResolver(CodeSettings())
ICD10, ICD9 = "http://hl7.org/fhir/sid/icd-10-cm", "http://hl7.org/fhir/sid/icd-9-cm"
SNOMED, RXNORM = "http://snomed.info/sct", "http://www.nlm.nih.gov/research/umls/rxnorm"
HL7 = "http://terminology.hl7.org/CodeSystem/"
CONCEPTS = {kind: read_bundled_table(f"concepts_{kind}") for kind in ("diagnoses", "procedures", "drugs")}


@pytest.mark.parametrize(
    "codes",
    [
        ("I50.22", "428.22", "441481004"),
        ("C34.90", "162.9", "363358000"),
        ("C78.7", "197.7", "94381002"),
        ("K70.30", "571.2", "420054005"),
        ("I85.01", "456.0", "17709002"),
        ("N18.4", "585.4", "431857002"),
        ("E11.42", "250.60", "713706002"),
        ("G30.9", "290.0", "26929004"),
        ("B20", "042", "86406008"),
    ],
)
def test_one_disease_has_the_same_groups_in_every_system_with_or_without_dots(codes):
    group_sets = {
        RESOLVER.resolve_groups(system, spelling)
        for system, code in zip((ICD10, ICD9, SNOMED), codes, strict=True)
        for spelling in (code, code.replace(".", "").lower())
    }
    [groups] = group_sets
    assert any(GROUPS[group].charlson_weight for group in groups)


@pytest.mark.parametrize(
    ("system", "code", "group"),
    [
        (ICD10, "K74.0", "cirrhosis"),
        (ICD10, "R18.0", "ascites"),
        (ICD10, "Z85.3", "solid_tumour"),
        (ICD10, "C44.91", "solid_tumour"),
        (ICD10, "C91.10", "solid_tumour"),
        (ICD10, "C77.0", "distant_metastasis"),
        (ICD10, "Z51.5", "chemotherapy"),
        (ICD10, "I85.00", "variceal_bleeding"),
        (ICD10, "I11.9", "heart_failure"),
        (ICD9, "402.90", "heart_failure"),
        (ICD9, "E850.0", "cancer_breast"),
        (SNOMED, "162573006", "solid_tumour"),
        (SNOMED, "92691004", "solid_tumour"),
        (SNOMED, "312824007", "solid_tumour"),
        (SNOMED, "94392001", "distant_metastasis"),
        (SNOMED, "94260004", "cancer_colorectal"),
        (SNOMED, "15777000", "diabetes"),
        (SNOMED, "60899001", "heart_failure"),
    ],
)
def test_similar_code_is_recognized_but_not_in_the_group(system, code, group):
    assert group not in RESOLVER.resolve_groups(system, code)


def test_an_unknown_code_differs_from_one_that_is_in_no_group():
    assert RESOLVER.resolve_groups(SNOMED, "444814009") == RESOLVER.resolve_groups(ICD10, "J01.90") == ()
    assert RESOLVER.resolve_groups(SNOMED, "39065001") is None
    assert RESOLVER.resolve_groups(ICD10, "428.0") is None
    assert RESOLVER.resolve_groups("https://ehr.example", "I50.9") is None


def test_every_group_has_a_snomed_or_rxnorm_code():
    covered_groups = {
        group
        for kind, rows in CONCEPTS.items()
        for row in rows
        for group in lookup_groups(kind, (row["system"], row["code"]))
    }
    assert GROUPS.keys() - covered_groups == {"variceal_treatment"}


def test_every_listed_code_is_well_formed_and_listed_once():
    rows = [row for table in CONCEPTS.values() for row in table]
    assert max(Counter((row["system"], row["code"]) for row in rows).values()) == 1
    codes = [(row["system"], row["code"]) for row in rows]
    for table in ("assays", "answers"):
        codes += [
            (key, code)
            for row in read_bundled_table(table)
            for key in ("loinc", "snomed")
            for code in row[key].split()
        ]
    for table in ("encounters", "observations"):
        codes += [(row["system"], code) for row in read_bundled_table(table) for code in row["codes"].split()]
    assert [code for system, code in codes if system == "snomed" and not is_snomed(code)] == []
    assert [
        code for system, code in codes if system == "loinc" and not is_loinc(re.sub("^LA.*", "1-8", code))
    ] == []
    for row in CONCEPTS["diagnoses"]:
        assert None not in [
            lookup_groups("diagnoses", normalize_code("icd-10", code)) for code in row["icd-10"].split()
        ]


def test_check_digit_detects_every_single_digit_error():
    for is_valid, code in ((is_snomed, "16335031000119103"), (is_loinc, "33762-6")):
        variants = {
            code[:index] + digit + code[index + 1 :] for index in range(len(code)) for digit in "0123456789"
        }
        assert {variant for variant in variants if is_valid(variant)} == {code}


@pytest.mark.parametrize(
    ("system", "code", "groups"),
    [
        (SNOMED, "703423002", ("chemotherapy", "radiotherapy")),
        (SNOMED, "363676003", ("palliative_intent",)),
        (SNOMED, "84478008", ("non_procedure",)),
        ("http://www.cms.gov/Medicare/Coding/ICD10", "3E04305", ("chemotherapy",)),
        (ICD9, "99.25", ("chemotherapy",)),
        (ICD9, "5491", ("paracentesis",)),
        (ICD10, "Z51.11", ("chemotherapy",)),
        ("http://www.ama-assn.org/go/cpt", "96413", ("chemotherapy",)),
        ("http://www.ama-assn.org/go/cpt", "97110", ("non_procedure",)),
    ],
)
def test_procedures_are_grouped_and_bedside_physiotherapy_is_not_rehabilitation(system, code, groups):
    assert RESOLVER.resolve_procedure_groups(system, code) == groups


def test_a_procedure_may_be_the_reason_or_type_of_a_visit():
    assert RESOLVER.resolve_groups(SNOMED, "367336001") == ("chemotherapy",)
    assert RESOLVER.resolve_groups(SNOMED, "82078001") == ("blood_sample",)


def test_drugs_are_grouped_by_ingredient_product_or_class():
    for system, code in ((RXNORM, "2555"), (RXNORM, "309311"), ("http://www.whocc.no/atc", "L01XA01")):
        assert RESOLVER.resolve_drug_groups(system, code) == ("chemotherapy",)
    assert RESOLVER.resolve_drug_groups("http://www.whocc.no/atc", "L02BG03") == ("endocrine_therapy",)


@pytest.mark.parametrize(
    ("lookup", "system", "code", "expected"),
    [
        (RESOLVER.resolve_encounter_kind, HL7 + "v3-ActCode", "OBS", "other"),
        (RESOLVER.resolve_encounter_kind, HL7 + "v3-ActCode", "OBSENC", "observation"),
        (RESOLVER.resolve_encounter_kind, HL7 + "v2-0004", "E", "emergency"),
        (RESOLVER.resolve_encounter_kind, None, "I", None),
        (RESOLVER.resolve_priority, HL7 + "v2-0007", "E", "urgent"),
        (RESOLVER.resolve_priority, HL7 + "v2-0007", "C", "elective"),
        (RESOLVER.resolve_priority, HL7 + "v3-ActPriority", "R", "routine"),
        (RESOLVER.resolve_disposition, HL7 + "discharge-disposition", "hosp", "hospice"),
        (RESOLVER.resolve_disposition, "http://www.nubc.org/patient-discharge", "1", "home"),
        (RESOLVER.resolve_disposition, "http://www.nubc.org/patient-discharge", "02", "acute-transfer"),
        (RESOLVER.resolve_disposition, "http://www.nubc.org/patient-discharge", "20", "died"),
        (RESOLVER.resolve_disposition, "https://ehr.example", "20", None),
    ],
)
def test_encounter_codes_are_matched_with_their_system(lookup, system, code, expected):
    assert lookup(system, code) == expected
