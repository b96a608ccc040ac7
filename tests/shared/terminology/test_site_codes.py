"""Site code mappings in TOML, CSV and ValueSets, and the error for each invalid one."""

import json

import pytest

from afterward.errors import UserError
from afterward.site_config.code_resolver import CodeResolver
from afterward.site_config.loader import load_site

LAB, SNOMED = "https://lab.example/codes", "http://snomed.info/sct"
TABLE = f'[[codes.tables]]\nfile = "codes.csv"\nmaps = "labs"\nsystem = "{LAB}"'
SNOMED_MAP = '[codes]\nsnomed_map = "codes.csv"'
VALUE_SET = '[[codes.value_sets]]\nfile = "codes.csv"\ngroup = "cirrhosis"'


@pytest.fixture
def load_resolver(tmp_path):
    """Return a function that builds a `CodeResolver` from the text of a site file and of `codes.csv`."""

    def load(toml, file=""):
        (tmp_path / "site.toml").write_text(toml, encoding="utf-8")
        (tmp_path / "codes.csv").write_bytes(file if isinstance(file, bytes) else file.encode())
        return CodeResolver(load_site(str(tmp_path / "site.toml")).codes)

    return load


def test_local_tests_units_and_answers_are_mapped(load_resolver):
    resolver = load_resolver(f"""
        [codes.units]
        "gramm/liter" = "g/L"
        [codes.labs]
        "{LAB}|ALB" = {{ to = "albumin", unit = "g/dL" }}
        HST = "3091-6"
        AVPU = "consciousness"
        "loinc|2951-2" = "ignore"
        [codes.answers]
        V = "consciousness=1"
    """)
    albumin = resolver.resolve_assay(LAB, "ALB")
    assert albumin.convert(3.2, None) == albumin.convert(32, "gramm/liter") == 3.2
    assert resolver.resolve_assay("https://other.example", "ALB") is None
    assert resolver.resolve_assay("https://other.example", "HST").convert(100, "mg/dL") == 46.65
    assert resolver.resolve_assay(LAB, "AVPU").resolve_answer(LAB, "V") == 1
    assert resolver.resolve_assay("http://loinc.org", "2951-2") is None


def test_a_diagnosis_takes_all_the_groups_of_its_target(load_resolver):
    resolver = load_resolver("""
        [codes.systems]
        "urn:oid:1.2.3" = "icd-10"
        [codes.diagnoses]
        HF = "heart_failure"
        METS = "icd-10|C78.7"
        "snomed|84114007" = "none"
    """)
    assert resolver.resolve_groups(None, "HF") == ("charlson_heart_failure", "heart_failure")
    assert resolver.resolve_groups(None, "METS") == resolver.resolve_groups("urn:oid:1.2.3", "C787") != ()
    assert resolver.resolve_groups(SNOMED, "84114007") == ()


def test_mapped_code_overrides_an_ignored_system(load_resolver):
    resolver = load_resolver(f'[codes]\nignore = ["{LAB}|"]\n{TABLE}', "code,to\nNA,sodium\n")
    assert resolver.resolve_assay(LAB, "NA").analyte == "sodium"
    assert resolver.is_ignored(LAB, "K")


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ('timzone = "UTC"', "did you mean 'timezone'"),
        ('[codes.lab]\nA = "albumin"', "did you mean 'labs'"),
        ('[codes.labs]\nA = "haemoglobin"', "did you mean 'hemoglobin'"),
        ('[codes.labs]\nA = "?"', "still a '\\?'"),
        ('[codes.labs]\nA = "1751-8"', "not a LOINC code"),
        ('[codes.labs]\nA = { to = "albumin", unit = "mmol/L" }', "albumin cannot be in"),
        ('[codes.labs]\nA = "albumin"\na = "sodium"', "already mapped"),
        (f'[codes.labs]\n"{LAB}" = "albumin"', "has no code"),
        ('[codes.classes]\nA = "inpatent"', "did you mean 'inpatient'"),
        ('[codes.diagnoses]\nA = "icd-10|428.0"', "not a known code\\."),
        ('[codes.systems]\nA = "icd-11"', "not a known code system"),
        ('[[encounters]]\nwhen = {}\nkind = "other"', "every Encounter"),
        (TABLE.replace("codes.csv", "gone.csv"), "cannot read"),
    ],
)
def test_invalid_setting_is_rejected_with_a_specific_message(load_resolver, toml, message):
    with pytest.raises(UserError, match=message):
        load_resolver(toml)


@pytest.mark.parametrize(
    "table",
    [
        "code,to\nNA,sodium\nHämo,718-7\n",
        "\ufeffcode,to\r\nNA,sodium\r\n\r\nHämo,718-7",
        "Code;To;Comment\r\nNA;Sodium;serum, plasma\r\n;;\r\nHämo;718-7;\r\nGLU;;not needed\r\n",
        'sep=;\n"to";"code"\n"sodium";" NA "\n"718-7";"Hämo"\n',
        "Laboratory codes,\n\ncode\tto\rNA\tsodium\rHa\u0308mo\t718-7\r",
    ],
)
def test_table_is_read_in_any_csv_dialect(load_resolver, table):
    resolver = load_resolver(TABLE, table)
    assert [resolver.resolve_assay(LAB, code).analyte for code in ("NA", "Hämo")] == ["sodium", "hemoglobin"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("code,to\n1.09399E+16,sodium", "line 2.*rounded number"),
        ("code,to\n10939881000119100,sodium", "rounded number"),
        ("code,to\n50862.0,sodium", "formatted number"),
        ("code,to\nJul-51,albumin", "a date"),
        ("code,to\nALB,Jul-51", "make it a date"),
        ("code,to\nALB,1751-07-01", "make it a date"),
        ("code,to\nALB,albumin,serum", "more cells"),
        ("item,loinc\nALB,1751-7", "no column 'code'.*'item', 'loinc'"),
        ("code,to\n", "no rows"),
        ("code,to\nHämo,hemoglobin".encode("cp1252"), "not UTF-8"),
        ("code,to\nHb,hemoglobin".encode("utf-16"), "not UTF-8"),
    ],
)
def test_corrupt_table_is_rejected_with_its_cause(load_resolver, table, message):
    with pytest.raises(UserError, match=message):
        load_resolver(TABLE, table)


def test_a_snomed_map_gives_the_groups_of_its_icd_10_codes(load_resolver):
    resolver = load_resolver(SNOMED_MAP, "snomed;icd10\n56265001;I50.9\n56265001;N18.3\n39065001;T20.0\n")
    assert {"heart_failure", "charlson_renal"} <= set(resolver.resolve_groups(SNOMED, "56265001"))
    assert resolver.resolve_groups(SNOMED, "39065001") == ()
    assert "cirrhosis" in resolver.resolve_groups(SNOMED, "19943007")


def test_snomed_map_does_not_override_a_bundled_concept(load_resolver):
    resolver = load_resolver(SNOMED_MAP, "snomed,icd10\n363346000,C80.1\n")
    assert "charlson_metastasis" not in resolver.resolve_groups(SNOMED, "363346000")


def test_only_the_current_default_rules_of_an_rf2_map_count(load_resolver):
    rows = [
        "id effectiveTime active refsetId referencedComponentId mapRule mapTarget",
        "a 20240101 0 447562003 56265001 TRUE K74.6",
        "a 20200101 1 447562003 56265001 TRUE K74.6",
        "b 20240101 1 447562003 56265001 IFA C34.9",
        "c 20240101 1 447562003 56265001 TRUE I50.9",
        "d 20240101 1 446608001 56265001 TRUE 8140/3",
    ]
    resolver = load_resolver(SNOMED_MAP, "\r\n".join(rows).replace(" ", "\t"))
    assert resolver.resolve_groups(SNOMED, "56265001") == (
        "acute_reason",
        "charlson_heart_failure",
        "heart_failure",
    )


def test_a_value_set_joins_a_group_unless_it_is_one_page_of_several(load_resolver):
    def build_value_set(total):
        contains = [{"contains": [{"system": SNOMED, "code": "16070004"}]}]
        return json.dumps({"resourceType": "ValueSet", "expansion": {"total": total, "contains": contains}})

    assert load_resolver(VALUE_SET, build_value_set(1)).resolve_groups(SNOMED, "16070004") == (
        "charlson_mild_liver",
        "cirrhosis",
    )
    with pytest.raises(UserError, match="only one page"):
        load_resolver(VALUE_SET, build_value_set(2))


def test_mimic_is_an_ordinary_site_file():
    resolver = CodeResolver(load_site("mimic").codes)
    mimic = "http://mimic.mit.edu/fhir/mimic/CodeSystem/mimic-"
    assert resolver.resolve_assay(mimic + "d-labitems", "51265").convert(71, "K/uL") == 71
    assert "cirrhosis" in resolver.resolve_groups(mimic + "diagnosis-icd9", "5715")
    assert resolver.resolve_disposition(mimic + "discharge-disposition", "ACUTE HOSPITAL") == "acute-transfer"
