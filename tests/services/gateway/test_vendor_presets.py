"""The Epic and Cerner presets, and the searches that `doctor` tries."""

import pytest

from afterward.errors import UserError
from afterward.site_config.loader import load_site
from afterward_alerting.writeback.supporting_resources import build_observation_resource
from afterward_cli.diagnostics.site import check_source
from tests.support.alerting_harness import AlertingHarness
from tests.support.output_fixtures import build_records_in_all_states
from tests.support.stub_http_server import StubResponse
from tests.support.vendor_harness import write_site_file

URL = "https://ehr.example/fhir"


def load_preset(directory, vendor, source_settings="", url=URL):
    return load_site(str(write_site_file(directory, vendor, url, source_settings)))


def test_a_preset_gives_defaults_by_mode_which_the_site_overrides(tmp_path):
    assert load_site("epic").codes.classes
    assert load_site("cerner").sources == []
    assert load_preset(tmp_path, "epic").sources[0].mode == "patient"
    assert not load_preset(tmp_path, "epic", 'mode = "export"').sources[0].incremental
    export_types = load_preset(tmp_path, "cerner", 'mode = "export"').sources[0].types
    assert export_types == [
        "Condition",
        "Encounter",
        "MedicationRequest",
        "Observation",
        "Patient",
        "Procedure",
    ]
    site = load_preset(tmp_path, "epic", 'searches = ["Condition"]\n[codes.classes]\n"101" = "inpatient"')
    assert (site.sources[0].types, len(site.codes.classes)) == (["Condition", "Patient"], 4)


@pytest.mark.parametrize(
    ("vendor", "source_settings", "expected_error"),
    [
        ("meditech", "", "preset"),
        ("epic", "history_from = 2024-01-01", "history_from"),
        ("epic", "incremental = false", "incremental"),
        ("epic", 'searches = ["Condition?patient=1"]', "may not set `patient`"),
        ("epic", "mode = []", "mode"),
    ],
)
def test_invalid_settings_are_named(tmp_path, vendor, source_settings, expected_error):
    with pytest.raises(UserError, match=expected_error):
        load_preset(tmp_path, vendor, source_settings)


def test_cerner_observations_are_laboratory_results_with_a_value(tmp_path, database):
    writeback = f'[writeback]\nurl = "{URL}"\n[[writeback.observations]]\n'
    site = load_preset(
        tmp_path, "cerner", writeback + 'program = "general-discharge"\nsystem = "urn:x"\ncode = "r"'
    )
    assessments, _ = build_records_in_all_states(AlertingHarness(database))
    resources = [
        build_observation_resource(item, site.writeback.observations[0], site) for item in assessments
    ]
    assert {resource["status"] for resource in resources} == {"final", "amended", "corrected"}
    for assessment, resource in zip(assessments, resources, strict=True):
        has_risk = assessment.enough_data and not assessment.is_withdrawn
        values = resource.keys() & {"valueQuantity", "valueString", "dataAbsentReason"}
        assert values == {"valueQuantity" if has_risk else "valueString"}
        assert resource["category"][0]["coding"][0]["code"] == "laboratory"


@pytest.mark.parametrize(
    ("source_settings", "status", "expected_levels"),
    [
        ('mode = "poll"', 400, ["error"]),
        ('mode = "poll"', 200, ["ok"]),
        ("", 400, ["error"]),
        ("", 200, ["warning"]),
        ('test_patient = "1"', 403, ["error", "error"]),
        ('test_patient = "1"', 200, ["ok"]),
    ],
)
def test_doctor_tries_real_searches(tmp_path, server, source_settings, status, expected_levels):
    server.set_responses("/fhir/metadata", {})
    for path in ("/fhir/Patient", "/fhir/Condition"):
        server.set_responses(path, StubResponse({"resourceType": "Bundle"}, status))
    site = load_preset(tmp_path, "cerner", f'searches = ["Condition"]\n{source_settings}', server.url)
    assert [result.level for result in check_source(site.sources[0], site)] == expected_levels
