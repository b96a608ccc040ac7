"""`afterward check` on public feeds. The expected counts were taken from the files."""

import pytest

from afterward.batch.export_reader import read_export
from afterward.monitoring.mapping_template import TEMPLATE_END, TEMPLATE_START
from afterward.site_config.loader import load_site
from afterward_cli.profiling.report import format_check_report

pytestmark = pytest.mark.public

FEEDS = [
    ("cerner-sandbox", None, ["Observation 79, Condition 20, Encounter 3", "There is no inpatient stay"]),
    (
        "hl7-r4-examples",
        None,
        ["Observation 185, Patient 40, Condition 16, Encounter 11", "7 Encounters without period.start"],
    ),
    ("hl7v2-converted", None, ["Observation 85", "No stay has a discharge", "class PRENC", '"g/l-1" = "?"']),
    ("mcode-examples", None, ["Encounters: none", "metastasis_brain 1", "chemotherapy 1"]),
    ("subscription-notifications", None, ["all 1, Encounter 1", "this is FHIR R5"]),
    (
        "synthea-bulk-10",
        None,
        ["Patients: 13,", "49 of 49 stays (100%) have no priority", "No laboratory result or vital sign"],
    ),
    (
        "synthea-bundles",
        None,
        ["Patients: 76, of whom 66 have died", " heart_failure 49", "343 systolic_bp results without a unit"],
    ),
    (
        "mimic-iv-demo-fhir",
        "mimic",
        [
            "Patients: 100, of whom 31 have died",
            "inpatient 415, emergency 222",
            "Warnings - 272 of 272 coded stays (100%) have Conditions without recordedDate",
            "accuracy is overstated. The setting is 0. Dropped",
        ],
    ),
    (
        "mimic-iv-demo-fhir",
        None,
        ["dates_shifted", "5,051 of 5,051 diagnoses", 'mimic-diagnosis-icd9" = "icd-9"'],
    ),
]


@pytest.mark.parametrize(
    ("directory", "site", "expected_texts"), FEEDS, ids=[f"{feed[0]}-{feed[1]}" for feed in FEEDS]
)
def test_report_has_the_expected_counts_and_its_template_loads(
    shared_directory, tmp_path, directory, site, expected_texts
):
    output = format_check_report(read_export([shared_directory / "data" / directory], load_site(site)))
    normalized_output = " ".join(output.split())
    assert [text for text in expected_texts if text not in normalized_output] == []

    template = output.partition(TEMPLATE_START)[2].partition(TEMPLATE_END)[0]
    (tmp_path / "site.toml").write_text(template, encoding="utf-8")
    assert load_site(str(tmp_path / "site.toml")).codes.mappings.targets == {}
