"""Results are converted to their analyte's canonical unit, or dropped."""

import pytest

from afterward.site_config.code_resolver import CodeResolver
from afterward.site_config.codes import CodeSettings
from afterward.terminology.analytes import ANALYTES
from afterward.terminology.assays import MEASURANDS
from afterward.terminology.units import UNITS, resolve_unit_spelling

RESOLVER = CodeResolver(CodeSettings())


def get_loinc_assay(code):
    return RESOLVER.resolve_assay("http://loinc.org", code)


@pytest.mark.parametrize(
    ("code", "value", "unit", "analyte", "expected"),
    [
        ("1751-7", 32, "g/L", "albumin", 3.2),
        ("2532-0", 4, "ukat/L", "ldh", 240),
        ("6690-2", 7500, "/uL", "leukocytes", 7.5),
        ("777-3", 180, "/nL", "platelets", 180),
        ("59260-0", 7.5, "mmol/L", "hemoglobin", 12.08),
        ("4544-3", 0.41, "L/L", "hematocrit", 41),
        ("785-6", 1.9, "fmol", "mch", 30.6),
        ("2951-2", 138, "meq/L", "sodium", 138),
        ("2000-8", 2.4, "mmol/L", "calcium", 9.62),
        ("3094-0", 60, "mg/dL", "bun", 60),
        ("3091-6", 60, "mg/dL", "bun", 28),
        ("22664-7", 10, "mmol/L", "bun", 28),
        ("14682-9", 88.4, "umol/L", "creatinine", 1),
        ("14631-6", 17.1, "umol/L", "bilirubin", 1),
        ("1988-5", 1.2, "mg/dL", "crp", 12),
        ("6301-6", 1.4, None, "inr", 1.4),
        ("6301-6", 1.4, "{INR}", "inr", 1.4),
        ("33763-4", 100, "pmol/L", "nt_probnp", 845.7),
        ("8480-6", 16, "kPa", "systolic_bp", 120),
        ("8310-5", 98.6, "[degF]", "temperature", 37),
        ("29463-7", 154, "[lb_av]", "weight", 69.85),
        ("8302-2", 1.7, "m", "height", 170),
        ("8867-4", 72, "{beats}/min", "heart_rate", 72),
    ],
)
def test_a_result_is_converted_by_its_code_and_unit(code, value, unit, analyte, expected):
    assert get_loinc_assay(code).analyte == analyte
    assert get_loinc_assay(code).convert(value, unit) == pytest.approx(expected, rel=1e-3)


def test_95_fahrenheit_is_exactly_35_celsius():
    assert get_loinc_assay("8310-5").convert(95, "°F") == 35


@pytest.mark.parametrize(
    "unit",
    [
        "K/uL",
        "k/µL",
        "x10^3/uL",
        "10³/μL",
        "X10E9/L",
        "10^9/l",
        "×10⁹/L",
        "thou/mm3",
        "THOUS/MCL",
        "K/cu mm",
        "10^3/mm³",
        "1000/cmm",
        "10*9/litre",
        "G/l",
        " 10*3 / uL ",
    ],
)
def test_cell_count_unit_spellings_are_recognized(unit):
    assert get_loinc_assay("777-3").convert(150, unit) == 150


def test_letter_case_matters_only_where_it_changes_the_meaning():
    assert (
        get_loinc_assay("1751-7").convert(32, "G/L") == get_loinc_assay("1751-7").convert(3.2, "G/DL") == 3.2
    )
    assert get_loinc_assay("1751-7").convert(32, "G/l") is None
    assert get_loinc_assay("777-3").convert(150, "g/L") is None


@pytest.mark.parametrize(
    ("code", "unit"),
    [
        ("1751-7", None),
        ("2160-0", ""),
        ("8310-5", None),
        ("731-0", "%"),
        ("736-9", "10*3/uL"),
        ("788-0", "fL"),
        ("5902-2", "%"),
        ("777-3", "10*6/uL"),
        ("2951-2", "furlongs"),
    ],
)
def test_ambiguous_or_unknown_unit_is_not_converted(code, unit):
    assert get_loinc_assay(code).convert(12, unit) is None


@pytest.mark.parametrize("code", ["21000-5", "786-4", "1994-3", "89243-0", "4548-4", "2955-3"])
def test_similar_tests_are_ignored(code):
    assert get_loinc_assay(code) is None
    assert RESOLVER.is_ignored("http://loinc.org", code)


def test_loinc_code_is_not_recognized_in_another_system():
    assert RESOLVER.resolve_assay("https://lab.example", "1751-7") is None
    assert RESOLVER.resolve_assay("urn:oid:2.16.840.1.113883.6.1", "1751-7").analyte == "albumin"


@pytest.mark.parametrize(
    ("analyte", "extreme_value", "impossible_value"),
    [
        ("sodium", 102, 1400),
        ("potassium", 9.5, 45),
        ("hemoglobin", 2.1, 135),
        ("temperature", 24, 98.6),
        ("albumin", 0.9, 35),
        ("platelets", 1, 250_000),
        ("phq9", 27, 28),
    ],
)
def test_plausible_ranges_include_extreme_values_and_exclude_unit_errors(
    analyte, extreme_value, impossible_value
):
    ranges = ANALYTES[analyte]
    assert ranges.plausible_low <= extreme_value <= ranges.plausible_high < impossible_value


def test_canonical_units_need_no_conversion_and_every_unit_has_a_spelling():
    for name, analyte in ANALYTES.items():
        [unit] = resolve_unit_spelling(analyte.unit)
        assert MEASURANDS[name].conversions[unit] == (1, 0), name
        bounds = [analyte.plausible_low, analyte.normal_low, analyte.normal_high, analyte.plausible_high]
        defined_bounds = [bound for bound in bounds if bound is not None]
        assert defined_bounds == sorted(defined_bounds), name
    assert {unit for measurand in MEASURANDS.values() for unit in measurand.conversions} == {*UNITS, "none"}
