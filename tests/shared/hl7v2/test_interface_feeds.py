"""Feeds as ADT interfaces send them, from the file to rows and Tasks. Expected values follow docs/hl7v2.md.

Each scenario is one patient, who is usually admitted urgently on 7 May and discharged with a metastasis on
11 May: 4 + 3 + 5 = 12 LACE points, where 10 raise a Task. Times are local, in New York (UTC-4).
"""

import json
from random import Random
from typing import NamedTuple

import polars as pl
import pytest

from tests.support.hl7v2_builders import build_segment
from tests.support.simulated_feed import run_cli

ADMITTED, DISCHARGED = "202405070800", "202405110800"
METASTASIS, DIABETES = "DG1|1||C78.7^^I10|||F", "DG1|1||E11.9^^I10|||F"
DISCHARGE_ROW = {"as_of": "2024-05-11T12:00:00Z", "length_of_stay_days": 4, "urgent": 1, "lace": 12}


def format_segment(name, fields):
    return build_segment(name, **{f"f{number}": value for number, value in fields.items()})


def build_message(message_type, sent, *segments, pid=None, pv1=None):
    """Build a message in which `@` stands for the scenario's number. `pid` and `pv1` are fields by number."""
    patient = {3: "P@^^^GH^MR", 5: "Example^Ann", 7: "19540215", 8: "F"} | (pid or {})
    visit = [] if pv1 is None else [format_segment("PV1", {19: "V@^^^GH^VN"} | pv1)]
    merge = [segment for segment in segments if segment.startswith("MRG")]
    header = f"MSH|^~\\&|EHR|GH|||{sent}||{message_type}|{message_type[-3:]}{sent}|P|2.3"
    return "\r".join([header, format_segment("PID", patient), *merge, *visit, *segments[len(merge) :]])


def build_adt(event, sent, pv1, *segments, pid=None):
    return build_message(f"ADT^{event}", sent, *segments, pid=pid, pv1=pv1)


def build_sodium(sent, value, status, pid=None, value_type="NM"):
    observation = f"OBX|1|{value_type}|NA^Sodium^L^2951-2^^LN||{value}|mEq/L|||||{status}"
    return build_message("ORU^R01", sent, "OBR|1||F@|BMP|||202405080600", observation, pid=pid)


ADMISSION_FIELDS, DISCHARGE_FIELDS = {2: "I", 4: "E", 44: ADMITTED}, {36: "01", 45: DISCHARGED}
ADMISSION = build_adt("A01", ADMITTED, ADMISSION_FIELDS, METASTASIS)
UNCODED_ADMISSION = build_adt("A01", ADMITTED, ADMISSION_FIELDS)
DISCHARGE = build_adt("A03", DISCHARGED, DISCHARGE_FIELDS)
ED_REGISTRATION = build_adt("A04", "202405070400", {2: "E", 4: "E", 44: "202405070400"})
TEMPORARY_RECORD = {3: "T@^^^GH^MR", 5: "Doe^Jane", 7: ""}
MERGE = build_message("ADT^A40", "202405090900", "MRG|T@^^^GH^MR")
LATER = "202405120900"
ACCOUNT, OTHER_ACCOUNT = {18: "A@^^^GH^AN"}, {18: "B@^^^GH^AN"}


class Scenario(NamedTuple):
    messages: list[str]
    row: dict | None = DISCHARGE_ROW
    """Values of the patient's only `general-discharge` row, or None if there is no row."""
    has_task: bool = True


SCENARIOS = {
    "partial discharge": Scenario([ADMISSION, DISCHARGE]),
    "feed begins at the discharge": Scenario(
        [build_adt("A03", DISCHARGED, ADMISSION_FIELDS | DISCHARGE_FIELDS, METASTASIS)]
    ),
    "discharge time only in EVN": Scenario(
        [
            ADMISSION,
            build_adt("A03", "202405111100", {36: "01"}).replace(
                "\rPID", f"\rEVN|A03|202405111100||||{DISCHARGED}\rPID"
            ),
        ]
    ),
    "pre-admission and bed moves": Scenario(
        [
            build_adt("A05", "202405010800", {2: "P", 44: "202405060800"}),
            build_adt("A08", "202405020800", {2: "P", 44: "202405060800"}),
            ADMISSION,
            build_adt("A02", "202405080800", {3: "ICU^1^A^GH"}),
            build_adt("A12", "202405080900", {3: "4W^1^A^GH"}),
            build_adt("A16", "202405100900", {36: "01", 45: "202405100900"}),
            DISCHARGE,
        ]
    ),
    "update without the discharge fields": Scenario(
        [ADMISSION, DISCHARGE, build_adt("A08", LATER, ADMISSION_FIELDS)]
    ),
    "update that clears the end": Scenario([ADMISSION, DISCHARGE, build_adt("A08", LATER, {45: '""'})]),
    "update with a stale expected end": Scenario(
        [ADMISSION, DISCHARGE, build_adt("A08", LATER, {45: "202405200800"})]
    ),
    "admission resent with a new time": Scenario(
        [ADMISSION, DISCHARGE, build_adt("A01", LATER, ADMISSION_FIELDS, METASTASIS)]
    ),
    "corrected admission time": Scenario(
        [ADMISSION, DISCHARGE, build_adt("A08", LATER, {44: "202405060800"})], {"length_of_stay_days": 5}
    ),
    "cleared admission type": Scenario(
        [
            build_adt("A01", ADMITTED, ADMISSION_FIELDS | {4: "C"}, METASTASIS),
            build_adt("A08", "202405080800", {4: '""'}),
            DISCHARGE,
        ]
    ),
    "disposition corrected to died": Scenario(
        [ADMISSION, DISCHARGE, build_adt("A08", LATER, {36: "20"})], None, has_task=False
    ),
    "cancelled discharge, then a stale update": Scenario(
        [
            ADMISSION,
            DISCHARGE,
            build_adt("A13", "202405110900", DISCHARGE_FIELDS),
            build_adt("A08", LATER, DISCHARGE_FIELDS),
        ],
        None,
        has_task=False,
    ),
    "cancelled death in hospital, then a discharge": Scenario(
        [
            ADMISSION,
            build_adt(
                "A03", "202405100800", {36: "20", 45: "202405100800"}, pid={29: "202405100800", 30: "Y"}
            ),
            build_adt("A13", "202405100900", {}, pid={29: '""', 30: "N"}),
            DISCHARGE,
        ]
    ),
    "cancelled admission, then another": Scenario(
        [
            build_adt("A01", "202405010800", {2: "I", 4: "C", 44: "202405010800"}),
            build_adt("A11", "202405010900", {}),
            ADMISSION,
            DISCHARGE,
        ]
    ),
    "cancelled readmission": Scenario(
        [
            ADMISSION,
            DISCHARGE,
            build_adt("A01", LATER, {2: "I", 19: "W@^^^GH^VN", 44: LATER}),
            build_adt("A11", "202405121000", {19: "W@^^^GH^VN"}),
        ]
    ),
    "ED visit admitted by A06": Scenario(
        [ED_REGISTRATION, build_adt("A06", ADMITTED, ADMISSION_FIELDS, METASTASIS), DISCHARGE],
        DISCHARGE_ROW | {"through_emergency": 1, "ed_visits_180d": 0},
    ),
    "ED visit admitted by A08": Scenario(
        [ED_REGISTRATION, build_adt("A08", ADMITTED, ADMISSION_FIELDS, METASTASIS), DISCHARGE],
        DISCHARGE_ROW | {"through_emergency": 1, "ed_visits_180d": 0},
    ),
    "ED visit closed, then admitted under its number": Scenario(
        [
            ED_REGISTRATION,
            build_adt("A03", "202405070750", {36: "09", 45: "202405070750"}),
            ADMISSION,
            DISCHARGE,
        ],
        DISCHARGE_ROW | {"through_emergency": 1},
    ),
    "stay changed to outpatient": Scenario(
        [ADMISSION, build_adt("A07", "202405080800", {2: "O"}), DISCHARGE], None, has_task=False
    ),
    "merged temporary record": Scenario(
        [build_adt("A01", ADMITTED, ADMISSION_FIELDS, METASTASIS, pid=TEMPORARY_RECORD), MERGE, DISCHARGE]
    ),
    "result corrected after a merge": Scenario(
        [
            build_adt("A01", ADMITTED, ADMISSION_FIELDS, METASTASIS, pid=TEMPORARY_RECORD),
            build_sodium("202405080700", 118, "F", TEMPORARY_RECORD),
            MERGE,
            build_sodium("202405100700", 138, "C"),
            DISCHARGE,
        ],
        {"sodium_count": 1, "sodium_min": 138},
    ),
    "result withdrawn after a merge": Scenario(
        [
            ADMISSION,
            build_sodium("202405080700", 118, "F", TEMPORARY_RECORD),
            MERGE,
            build_sodium("202405100700", "", "W"),
            DISCHARGE,
        ],
        {"sodium_count": 0},
    ),
    "merged accounts": Scenario(
        [
            build_adt("A01", ADMITTED, ADMISSION_FIELDS | {19: ""}, METASTASIS, pid=OTHER_ACCOUNT),
            build_message("ADT^A41", "202405090900", "MRG|P@^^^GH^MR||B@^^^GH^AN", pid=ACCOUNT),
            build_adt("A03", DISCHARGED, ADMISSION_FIELDS | DISCHARGE_FIELDS | {19: ""}, pid=ACCOUNT),
        ]
    ),
    "visit moved to another patient": Scenario(
        [
            ADMISSION,
            DISCHARGE,
            build_adt(
                "A45", LATER, {}, "MRG|P@^^^GH^MR||||V@^^^GH^VN", pid={3: "Q@^^^GH^MR", 5: "Other^Bea"}
            ),
        ],
        None,
        has_task=False,
    ),
    "preliminary result made final without a value": Scenario(
        [
            ADMISSION,
            build_sodium("202405080700", "<^120", "P", value_type="SN"),
            build_sodium("202405080900", "", "U"),
            DISCHARGE,
        ],
        {"sodium_count": 1, "sodium_last": 120},
    ),
    "diagnosis removed by a snapshot": Scenario(
        [ADMISSION, build_adt("A08", "202405080800", {}, DIABETES), DISCHARGE], {"lace": 8}, has_task=False
    ),
    "diagnoses cleared": Scenario(
        [ADMISSION, build_adt("A08", "202405080800", {}, 'DG1|""'), DISCHARGE], {"lace": 7}, has_task=False
    ),
    "final diagnoses from billing": Scenario(
        [UNCODED_ADMISSION, DISCHARGE, build_message("BAR^P12", LATER, METASTASIS, pv1={})], {"lace": 7}
    ),
    "billing that knows only the account": Scenario(
        [
            build_adt("A01", ADMITTED, ADMISSION_FIELDS, pid=ACCOUNT),
            build_adt("A03", DISCHARGED, DISCHARGE_FIELDS, pid=ACCOUNT),
            build_message("BAR^P12", LATER, METASTASIS, pid=ACCOUNT),
        ],
        {"lace": 7},
    ),
    "billing with dates but no times": Scenario(
        [
            ADMISSION,
            DISCHARGE,
            build_message("BAR^P05", LATER, METASTASIS, pv1={2: "I", 44: "20240507", 45: "20240511"}),
        ]
    ),
    "billing with the date of a cancelled discharge": Scenario(
        [
            ADMISSION,
            DISCHARGE,
            build_adt("A13", "202405110900", {}),
            build_message("BAR^P05", LATER, pv1={36: "01", 45: "20240511"}),
        ],
        None,
        has_task=False,
    ),
    "merged accounts of a numbered visit": Scenario(
        [
            ADMISSION,
            build_message("ADT^A41", "202405090900", "MRG|P@^^^GH^MR||B@^^^GH^AN", pid=ACCOUNT),
            DISCHARGE,
        ]
    ),
    "death at home": Scenario(
        [ADMISSION, DISCHARGE, build_adt("A31", "202405130900", {2: "N"}, pid={29: "20240512"})],
        has_task=False,
    ),
    "test message for a real record number": Scenario(
        [ADMISSION, DISCHARGE, build_adt("A08", LATER, {}, pid={30: "Y"}).replace("|P|2.3", "|T|2.3")]
    ),
    "other delimiters": Scenario(
        [message.translate(str.maketrans("|^~\\&", "!*%?$")) for message in (ADMISSION, DISCHARGE)]
    ),
}


@pytest.fixture(scope="module", params=["in order", "shuffled and resent"])
def outputs(request, tmp_path_factory):
    """The rows of all scenarios, and the references of the patients with an open Task."""
    directory = tmp_path_factory.mktemp("feeds")
    messages = [
        message.replace("@", str(number))
        for number, scenario in enumerate(SCENARIOS.values(), 1)
        for message in scenario.messages
    ]
    if request.param != "in order":
        messages = Random(1).sample(messages * 2, 2 * len(messages))
    (directory / "feed.hl7").write_text("\r".join(messages))
    (directory / "site.toml").write_text('timezone = "America/New_York"')
    options = directory / "feed.hl7", "--site", directory / "site.toml", "--until", "2024-05-14T00:00:00Z"
    run_cli("rows", "general-discharge", *options, "--out", directory / "rows.parquet")
    run_cli("replay", *options, "--out", directory)
    assert not (directory / "rejected.ndjson").read_text()
    tasks = map(json.loads, (directory / "Task.ndjson").read_text().splitlines())
    open_task_patients = [task["for"]["reference"] for task in tasks if task["status"] == "requested"]
    return pl.read_parquet(directory / "rows.parquet"), open_task_patients


@pytest.mark.parametrize(("number", "scenario"), list(enumerate(SCENARIOS.values(), 1)), ids=SCENARIOS)
def test_feed_gives_expected_row_and_task(outputs, number, scenario):
    table, open_task_patients = outputs
    rows = table.filter(patient=f"GH-P{number}").select(*(scenario.row or DISCHARGE_ROW)).to_dicts()
    assert rows == ([scenario.row] if scenario.row else [])
    assert open_task_patients.count(f"Patient/GH-P{number}") == scenario.has_task
