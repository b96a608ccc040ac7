"""Tests of splitting, decoding and rejecting HL7 v2 messages, with a seeded fuzzing run."""

import gzip
from random import Random

import pytest
from msgspec import msgpack

from afterward.batch import export_files
from afterward.chart.builder import build_charts
from afterward.chart.facts import Fact
from afterward.fhir.bundles import Rejection
from afterward.hl7v2.document_parser import DocumentParser
from afterward.hl7v2.message import decode_message, escape_text
from afterward.hl7v2.splitting import split_messages
from afterward.site_config.hl7v2 import Hl7v2Settings
from afterward.site_config.schema import Site
from tests.support.fhir_builders import parse_time
from tests.support.hl7v2_builders import (
    build_adt,
    build_dg1,
    build_high_risk_stay,
    build_message,
    build_oru,
    build_pid,
    read_charts,
)

SENT = "03-01 08:00"
MESSAGES = [
    *build_high_risk_stay(),
    build_oru("03-02 09:00", "<^131", f2="SN"),
    build_adt(
        "P05",
        SENT,
        build_dg1("I50.9", f20="a", f21="A"),
        "PR1|1||3E04305^^I10P||202403011200",
        "IN1|1|||Acme",
    ),
    build_message("ADT^A40", SENT, build_pid(f13="^PRN^CP^^1^202^5550142", f29="20240301"), "MRG|7^^^GH^MR"),
]


@pytest.mark.parametrize("line_end", [b"\r", b"\n", b"\r\n"])
@pytest.mark.parametrize(
    ("start", "separator", "end"),
    [
        (b"", b"\r", b""),
        (b"", b"", b""),
        (b"\xef\xbb\xbf", b"\r\r\xef\xbb\xbf", b"\r\x1a"),
        (b"\x0b", b"\r\x1c\r\x0b", b"\x1c\r"),
        (b"FHS|^~\\&\rBHS|^~\\&\r", b"\rBTS|1\rBHS|^~\\&\r", b"\rBTS|1\rFTS"),
    ],
)
def test_wrappers_and_line_ends_do_not_change_the_facts(start, separator, end, line_end):
    parser = DocumentParser(Site())
    document = (start + separator.join(MESSAGES) + end).replace(b"\r", line_end)
    assert parser.parse(document) == [fact for message in MESSAGES for fact in parser.parse(message)]


def test_text_outside_a_message_is_rejected_with_its_entry():
    rejection, *facts = DocumentParser(Site()).parse(b"BHS|^~\\&\rPID|1\r" + MESSAGES[0])
    assert (rejection.record, rejection.entry, len(facts)) == (b"PID|1", 1, 3)


@pytest.mark.parametrize("name", ["feed.hl7", "feed.HL7.gz", "feed.txt"])
def test_files_are_read_in_blocks_with_line_numbers(tmp_path, monkeypatch, name):
    monkeypatch.setattr(export_files, "BLOCK_BYTES", 97)
    messages = [message.replace(b"\r", b"\r\n") for message in MESSAGES]
    text = b"\r\n".join(messages)
    (tmp_path / name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
    (tmp_path / "notes.txt").write_text("not a message")
    documents = [(line, document) for _, line, document in export_files.iter_documents([tmp_path])]
    assert documents == list(zip([1, 5, 8, 12, 18], messages, strict=True))


@pytest.mark.parametrize(
    ("name", "encoding", "declared", "settings"),
    [
        ("Renée", "utf-8", "", {}),
        ("Renée", "utf-8", "8859/1", {}),
        ("Šárka", "cp1252", "UNICODE UTF-8", {}),
        ("Łucja", "iso8859-2", "8859/2", {}),
        ("Łucja", "cp1250", "ASCII", {"charset": "cp1250"}),
        ("Ольга", "cp1251", "8859/2", {"charset": "cp1250", "sender_charsets": {"EHR": "cp1251"}}),
    ],
)
def test_character_sets(name, encoding, declared, settings):
    data = f"MSH|^~\\&|EHR{'|' * 15}{declared}\rPID|||||{name}".encode(encoding)
    assert decode_message(data, Hl7v2Settings(**settings)).get_value("PID", 5) == name


def test_any_text_survives_escaping_with_any_delimiters():
    rng = Random(1)
    for _ in range(300):
        text = "<" + "".join(rng.choices("|^~\\&#$*!@aFE\r\n\x0b\x1cé", k=8)) + ">"
        assert (
            decode_message(f"MSH|^~\\&|{escape_text(text)}".encode(), Hl7v2Settings()).get_value("MSH", 3)
            == text
        )
        delimiters, text = "".join(rng.sample("|^~\\&#$*!@", 5)), "".join(filter(str.isprintable, text))
        escapes = {
            ord(delimiter): delimiters[3] + letter + delimiters[3]
            for delimiter, letter in zip(delimiters, "FSRET", strict=True)
        }
        data = f"MSH{delimiters}{delimiters[0]}a{delimiters[1]}{text.translate(escapes)}{delimiters[2]}b"
        assert decode_message(data.encode(), Hl7v2Settings()).get_value("MSH", 3, 2) == text


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (b"MSH|oops", "MSH-2"),
        (build_message("Jane Doe", SENT, build_pid()), "MSH-9"),
        (build_adt("A01", SENT).replace(b"+0000", b""), "MSH-7 has no offset"),
        (build_adt("A01", SENT).replace(b"202403010800+0000", b""), "MSH-7"),
        (build_message("ADT^A01", SENT), "PID-3"),
        (build_adt("A01", SENT, pid=build_pid("000000")), "PID-3"),
        (build_adt("A01", SENT, pid=build_pid(f3="123-45-6789^^^SSA^SS")), "PID-3"),
        (build_adt("A01", SENT, pid=build_pid("7" * 600)), "PID-3"),
        (build_adt("A01", SENT, pid=build_pid(f7="19500231")), "PID-7"),
        (build_adt("A03", SENT, f19=""), "PV1-19"),
        (build_adt("A03", SENT, f45="Jane"), "PV1-45"),
        (build_adt("A03", SENT, f45="202403"), "PV1-45"),
        (build_message("ADT^A40", SENT, build_pid()), "MRG-1"),
        (build_oru(SENT, "131", f11="Jane"), "OBX-11"),
        (build_oru(SENT, "131", f14="202403012561"), "OBX-14"),
    ],
)
def test_invalid_message_is_rejected_with_its_segment_and_field(message, reason):
    (rejection,) = DocumentParser(Site()).parse(message)
    assert (rejection.record, rejection.reason[: len(reason)]) == (message, reason)
    assert "Jane" not in rejection.reason


def test_unused_events_are_counted():
    parser = DocumentParser(Site())
    assert parser.parse(build_message("ADT^A20", SENT)) == []
    assert parser.stats.skipped == {"HL7 v2 messages ADT^A20": 1}


@pytest.mark.parametrize(
    ("field", "authorities", "expected"),
    [
        ("42", [], "42"),
        ("9^^^SSA^SS~5^^^LAB^PI~42^^^GH&1.2&ISO^MR", [], "GH-42"),
        ("42^^^GH^MR~5^^^LAB^PI", ["LAB", "GH"], "LAB-5"),
        ("4/2#^^^St Mary^MR", [], "St.20Mary-4.2F2.23"),
    ],
)
def test_patient_id_comes_from_the_record_number(field, authorities, expected):
    message = build_message("SIU^S12", SENT, build_pid(f3=field))
    (chart,) = read_charts(message, hl7v2={"record_number_authorities": authorities})
    assert chart.patient == expected


def test_time_without_an_offset_takes_that_of_the_header_before_the_site_zone():
    message = build_adt("A01", SENT, f44="202403010100")
    starts = [
        read_charts(message.replace(b"+0000", offset), timezone="America/Chicago")[0].visits.all[0].start
        for offset in (b"-0500", b"")
    ]
    assert starts == [parse_time("03-01 06:00"), parse_time("03-01 07:00")]


FUZZ_VALUES = [
    *(b"", b'""', b"^", b"~", b"&", b"|", b"\\", b"\\X00\\", b"\\XFF\\", b"\r", b"\n", b"\0", b"\xff"),
    *(b"0", b"9" * 700, b"nan", b"^inf^-^inf", "²".encode(), "٣".encode()),
    *(b"00010101", b"99991231235959-2359", b"2024", b"20240301+0100", b"202403012400", b"235960.5+9999"),
    *(b"ADT^A13", b"ADT^A06", b"BAR^P12", b"ORU^R01", b"PID", b"OBX", b"CWE"),
]


def mutate_message(message, rng):
    """Return `message` with a few fields replaced or extended, and sometimes truncated."""
    segments = [line.split(b"|") for line in message.split(b"\r")]
    for _ in range(rng.randint(1, 3)):
        segment = rng.choice(segments)
        index = rng.randrange(len(segment))
        segment[index] = rng.choice([b"", segment[index]]) + rng.choice(FUZZ_VALUES)
    mutated = b"\r".join(map(b"|".join, segments))
    return mutated[: rng.randrange(len(mutated))] if rng.random() < 0.1 else mutated


def run_fuzzer(seed, round_count):
    rng, site = Random(seed), Site(timezone="America/Chicago")
    parser, outcomes = DocumentParser(site), set()
    for _ in range(round_count):
        document = b"\r".join(mutate_message(message, rng) for message in MESSAGES)
        results = [result for message in split_messages(document) for result in parser.parse(message)]
        outcomes.update(isinstance(result, Rejection) for result in results)
        serialized = msgpack.encode([result for result in results if not isinstance(result, Rejection)])
        for chart in build_charts(
            msgpack.decode(serialized, type=list[Fact]), site, parse_time("04-01 00:00")
        ):
            assert chart.patient.isprintable()
            assert len(chart.stays) <= len(chart.visits.all)
    return outcomes


def test_mutated_messages_give_storable_facts_or_a_rejection():
    assert run_fuzzer(seed=1, round_count=200) == {False, True}
