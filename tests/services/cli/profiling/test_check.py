"""`afterward check` counts what it recognises, prints a valid template, and shows no patient data."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest
from typer.testing import CliRunner

from afterward.monitoring.mapping_template import TEMPLATE_END, TEMPLATE_START
from afterward_cli.main import app

HL7, EHR = "http://terminology.hl7.org/CodeSystem/", "https://ehr.example/codes"
SNOMED, LOINC = "http://snomed.info/sct", "http://loinc.org"


def build_concept(system, code):
    return {"coding": [{"system": system, "code": code, "display": "SECRET display"}], "text": "SECRET text"}


def format_day(number):
    return (datetime(2023, 1, 1, 9, tzinfo=UTC) + timedelta(days=number)).isoformat()


def build_resource(kind, name, patient_number, **fields):
    subject = {"reference": f"Patient/SECRET-{patient_number}"}
    return {"resourceType": kind, "id": f"SECRET-{name}-{patient_number}", "subject": subject, **fields}


def build_stay(patient_number, start=0, **fields):
    return build_resource("Encounter", f"stay{start}", patient_number) | {
        "status": "finished",
        "class": {"system": HL7 + "v3-ActCode", "code": "IMP"},
        "priority": build_concept(HL7 + "v3-ActPriority", "EM"),
        "period": {"start": format_day(start), "end": format_day(start + 3)},
        "hospitalization": {"dischargeDisposition": build_concept(HL7 + "discharge-disposition", "home")},
        **fields,
    }


def build_diagnosis(patient_number, system=SNOMED, code="84114007"):
    return build_resource(
        "Condition", "condition", patient_number, code=build_concept(system, code), recordedDate=format_day(0)
    )


def build_result(patient_number, system=LOINC, code="2160-0", value=1.2345, unit="mg/dL", **fields):
    quantity = {"value": value, "unit": unit}
    return build_resource(
        "Observation", "result", patient_number, status="final", effectiveDateTime=format_day(1)
    ) | {
        "code": build_concept(system, code),
        "valueQuantity": quantity,
        **fields,
    }


def build_feed(*changes, readmitted_count=3):
    """Return a feed of 20 patients that causes no warning, `readmitted_count` of them readmitted.

    Each of `changes` maps a patient number to a resource, which replaces the one with the same id.
    """
    feed = [build_stay(0, 200, **{"class": {"system": HL7 + "v3-ActCode", "code": "EMER"}})]
    for patient_number in range(20):
        person = {"resourceType": "Patient", "id": f"SECRET-{patient_number}", "birthDate": "1951-02-03"}
        feed += [
            person | {"name": [{"family": "SECRET"}]},
            build_stay(patient_number),
            build_diagnosis(patient_number),
            build_result(patient_number),
        ]
        feed += [build_stay(patient_number, 10)] * (patient_number < readmitted_count)
    feed[-4]["deceasedDateTime"] = format_day(100)
    for change in changes:
        feed += map(change, range(20))
    return list({resource["id"]: resource for resource in feed}.values())


@pytest.fixture
def run_check(tmp_path):
    def invoke_check(feed, *options, site='timezone = "UTC"\n'):
        (tmp_path / "SECRET.ndjson").write_text("\n".join(map(json.dumps, feed)))
        (tmp_path / "site.toml").write_text(site, encoding="utf-8")
        result = CliRunner().invoke(
            app,
            ["check", str(tmp_path), "--site", str(tmp_path / "site.toml"), *options],
            catch_exceptions=False,
        )
        assert result.exit_code == 0
        return result.output

    return invoke_check


def extract_warnings(output):
    return " ".join(output.partition("\nWarnings\n")[2].partition("\n\n")[0].split())


def extract_template(output):
    return output[output.index(TEMPLATE_START) : output.index(TEMPLATE_END)]


def fill_template(template, answers):
    """Uncomment the line of `template` for each key in `answers`, replacing its ? with the value."""
    for key, answer in answers.items():
        [line] = [text for text in template.splitlines() if text.startswith("# ") and f"{key} = " in text]
        template = template.replace(line, line.removeprefix("# ").replace('"?"', f'"{answer}"'))
    return template


def test_a_valid_feed_is_counted_and_causes_no_warning(run_check):
    output = run_check(build_feed())
    assert "Patients: 20, of whom 1 have died" in output
    assert "Stays: all 23, discharged 23, open 0" in output
    assert re.search(r"heart-failure +20 +23 +23 +3 +13\.0%", output)
    assert re.search(r"cirrhosis-30d +0 ", output)
    assert TEMPLATE_START not in output
    assert extract_warnings(output) == "None."


@pytest.mark.parametrize(
    ("feed", "warning"),
    [
        (
            build_feed(
                lambda patient_number: build_stay(patient_number, status="in-progress"), readmitted_count=0
            ),
            "No stay has a discharge",
        ),
        (
            build_feed(lambda patient_number: build_stay(patient_number, 30, status="in-progress")),
            "open for over 60 days",
        ),
        (
            build_feed(lambda patient_number: build_stay(patient_number, priority={})),
            "20 of 23 stays (87%) have no priority",
        ),
        (
            build_feed(lambda patient_number: build_stay(patient_number, hospitalization={})),
            "have no known disposition",
        ),
        (
            build_feed(lambda patient_number: build_stay(patient_number, **{"class": {"code": "?"}})),
            "have an unknown class",
        ),
        (
            build_feed(lambda patient_number: build_stay(patient_number, **{"class": {"code": "PRENC"}})),
            "are not stays but other care",
        ),
        (build_feed(lambda patient_number: build_stay(patient_number, 90_000)), "dates_shifted"),
        ([resource for resource in build_feed() if "deceasedDateTime" not in resource], "Nobody has died"),
        (
            build_feed(
                lambda patient_number: build_stay(patient_number, 10),
                lambda patient_number: build_stay(patient_number, 20),
            ),
            "(67%) end in a readmission",
        ),
        (
            build_feed(lambda patient_number: build_diagnosis(patient_number, code="56265001")),
            "20 of 20 diagnoses (100%) have no code",
        ),
        (
            build_feed(lambda patient_number: build_result(patient_number, value=106)),
            "creatinine results (100%) have an unknown unit or an",
        ),
        (
            build_feed(lambda patient_number: build_result(patient_number, value=70)),
            "Their unit may be mislabelled",
        ),
        (build_feed(lambda patient_number: build_result(patient_number, status="done")), "were rejected"),
        (build_feed()[1:], "no emergency visit"),
    ],
)
def test_an_unusable_feed_causes_its_warning(run_check, feed, warning):
    assert warning in extract_warnings(run_check(feed))


def build_feed_with_local_codes():
    return build_feed(
        lambda patient_number: build_stay(
            patient_number,
            priority=build_concept(EHR, "P1"),
            hospitalization={"dischargeDisposition": build_concept(None, "HOME SELF CARE")},
            **{"class": {"system": EHR + "|2024", "code": "3"}},
        ),
        lambda patient_number: build_diagnosis(patient_number, "urn:oid:1.2.3", f"I50.{patient_number % 4}"),
        lambda patient_number: [
            build_result(patient_number, EHR, 'Crea "S"\\\n\x1b[2J\U0001f9ea'),
            build_result(patient_number, unit="mg/Dezil."),
            build_result(patient_number, code="3091-6", value=40, unit=None),
        ][patient_number % 3],
    )


def test_the_summary_and_warnings_precede_the_lists(run_check):
    headings = re.findall(r"^[A-Z][a-z ]+$", run_check(build_feed_with_local_codes()), re.MULTILINE)
    assert headings == ["Read", "Recognised", "Programs", "Warnings", "Dropped", "Not mapped"]


@pytest.mark.parametrize(
    ("facilities", "expected"),
    [
        (["north"], "None."),
        (["North"], 'so it gets no task: "North". The most frequent facilities are "north".'),
        (["north", "south"], 'team "Calls" has `facilities` that match no Encounter: "south".'),
    ],
)
def test_a_team_whose_facility_matches_no_encounter_is_named(run_check, facilities, expected):
    provider = {"reference": "Organization/north"}
    feed = build_feed(lambda patient_number: build_stay(patient_number, serviceProvider=provider))
    site = f'timezone = "UTC"\n[[pathways.transition.teams]]\nname = "Calls"\nfacilities = {facilities}'
    assert expected in extract_warnings(run_check(feed, site=site))


def test_the_completed_template_maps_every_code(run_check):
    feed, site = build_feed_with_local_codes(), 'timezone = "UTC"\n'
    answers = {
        '|3"': "inpatient",
        '"urn:oid:1.2.3"': "",
        '\U0001f9ea"': "creatinine",
        '"mg/Dezil."': "mg/dL",
        '"loinc|3091-6"': "mg/dL",
    }
    site += fill_template(extract_template(run_check(feed, site=site)), answers)
    # Only an admission is asked for its priority and disposition.
    site += fill_template(
        extract_template(run_check(feed, site=site)), {'|P1"': "urgent", '"|HOME SELF CARE"': "home"}
    )
    output = run_check(feed, site=site)
    assert TEMPLATE_START not in output
    assert extract_warnings(output) == "None."
    assert "Results: creatinine 14, bun 6" in output
    assert re.search(r"heart-failure +20 +23 +23 +3 ", output)


def test_an_unedited_template_has_no_effect_and_can_be_pasted_twice(run_check):
    feed, site = build_feed_with_local_codes(), 'timezone = "UTC"\n'
    first = run_check(feed, site=site)
    site += extract_template(first)
    second = run_check(feed, site=site)
    assert "Move these under your [codes.labs]" in second
    assert (
        run_check(feed, site=site + extract_template(second)).partition(TEMPLATE_START)[0]
        == first.partition(TEMPLATE_START)[0]
    )


def test_the_template_has_the_settings_that_rejected_records_need(run_check):
    feed = build_feed(
        lambda patient_number: build_result(patient_number, effectiveDateTime="2023-01-02T09:00:00"),
        lambda patient_number: (
            build_diagnosis(patient_number)
            | {"subject": {"reference": f"https://ehr.example/r4/Patient/SECRET-{patient_number}"}}
        ),
    )
    site = fill_template(
        extract_template(run_check(feed, site="")), {"timezone": "Europe/Berlin", "base_urls": ""}
    )
    assert "Rejected" not in run_check(feed, site=site)


def test_codes_are_sorted_by_frequency_and_limited_by_top(run_check):
    feed = build_feed(
        lambda patient_number: build_result(patient_number, EHR, "RARE" if patient_number < 5 else "COMMON")
    )
    assert re.search(r'COMMON" = "\?"  # 15 ×\n.*RARE" = "\?"  # 5 ×', run_check(feed))
    assert re.search(r"15 ×\n# \.\.\. and 1 more", run_check(feed, "--top", "1"))


def test_the_report_has_no_patient_data_or_control_characters(run_check):
    feed = [
        *build_feed_with_local_codes(),
        build_result("a", valueQuantity=None, valueString="1.2 told SECRET"),
        build_result("b", effectiveDateTime="SECRET"),
        build_result("c", status="SECRET"),
        build_result("d", code=None),
        build_result("e", subject={"reference": "SECRET/1/2/3"}),
        {"resourceType": "Patient", "id": "SECRET-f", "birthDate": "SECRET"},
    ]
    output = run_check(feed)
    assert not re.search("SECRET|1951|1.2345|\x1b", output)
    assert "SECRET.ndjson, line" in run_check(feed, "--places")


def test_conditions_without_recorded_date_cause_a_warning(run_check):
    def build_undated(patient_number):
        link = {"reference": f"Encounter/SECRET-stay0-{patient_number}"}
        return build_diagnosis(patient_number) | {"recordedDate": None, "encounter": link}

    output = extract_warnings(run_check(build_feed(build_undated)))
    assert "20 of 20 coded stays (100%) have Conditions without recordedDate" in output
    assert "The setting is 0." in output


def test_the_measured_coding_lag_is_shown_beside_the_setting(run_check):
    output = run_check(
        build_feed(lambda patient_number: build_diagnosis(patient_number) | {"recordedDate": format_day(5)})
    )
    assert "median 48 h after discharge (coding_lag_hours = 0)" in output


@pytest.mark.parametrize(("outside_count", "is_warned"), [(1, True), (6, False)])
def test_deaths_that_are_nearly_all_in_hospital_cause_a_warning(run_check, outside_count, is_warned):
    def build_death(patient_number):
        person = {"resourceType": "Patient", "id": f"SECRET-{patient_number}", "birthDate": "1951-02-03"}
        return person | {"deceasedDateTime": format_day(90 if patient_number < outside_count else 43)}

    expired = {"dischargeDisposition": build_concept(HL7 + "discharge-disposition", "exp")}
    fatal_stays = [
        build_stay(patient_number, 40, hospitalization=expired) for patient_number in range(outside_count, 20)
    ]
    output = extract_warnings(run_check(build_feed(build_death) + fatal_stays))
    assert ("deaths outside hospital are probably missing" in output) == is_warned
