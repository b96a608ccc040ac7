"""Builders of HL7 v2 messages, with times in March 2024, and of the charts that they give."""

import json

from afterward.chart.builder import build_charts
from afterward.fhir.bundles import Rejection
from afterward.hl7v2.document_parser import DocumentParser
from afterward.site_config.schema import Site
from tests.support.fhir_builders import parse_time


def format_time(day_and_time):
    """Return `day_and_time`, such as `03-01 08:00`, as an HL7 v2 time in UTC."""
    return "2024" + "".join(filter(str.isdigit, day_and_time)) + "+0000"


def build_segment(name, **fields):
    """Return a segment whose keyword `f3` is field 3, and so on."""
    values = {int(keyword[1:]): value for keyword, value in fields.items()}
    return "|".join([name, *(values.get(number, "") for number in range(1, max(values, default=0) + 1))])


def build_pid(number="42", **fields):
    return build_segment(
        "PID", **{"f3": f"{number}^^^GH^MR", "f5": "Doe^Ann", "f7": "19500601", "f8": "F"} | fields
    )


def build_message(message_type, sent, *segments, control_id="1", processing_id="P"):
    header = f"MSH|^~\\&|EHR|GH|||{format_time(sent)}||{message_type}|{control_id}|{processing_id}|2.5.1"
    return "\r".join([header, *segments]).encode()


def build_adt(event, sent, *segments, pid=None, start=None, end=None, header=None, **pv1_fields):
    """Return an ADT message, or a BAR message for an `event` such as P05, for the visit V1."""
    times = {name: format_time(time) for name, time in (("f44", start), ("f45", end)) if time}
    pv1 = build_segment("PV1", **{"f19": "V1^^^GH^VN"} | times | pv1_fields)
    message_type = f"{'ADT' if event[0] == 'A' else 'BAR'}^{event}"
    return build_message(message_type, sent, pid or build_pid(), pv1, *segments, **header or {})


def build_dg1(code, **fields):
    return build_segment("DG1", f3=f"{code}^^I10", **fields)


def build_oru(sent, value, *, order="L1", collected="03-02 08:00", pid=None, **obx_fields):
    """Return a result message with one OBX, by default a final sodium."""
    obx = {"f2": "NM", "f3": "2951-2^Sodium^LN", "f5": value, "f6": "mmol/L", "f11": "F"} | obx_fields
    obr = build_segment("OBR", f3=order, f7=format_time(collected))
    return build_message("ORU^R01", sent, pid or build_pid(), obr, build_segment("OBX", **obx))


def build_high_risk_stay(number="42"):
    """Return the admission and discharge of a stay whose LACE risk is above the threshold."""
    fields = {"pid": build_pid(number), "f19": f"V{number}^^^GH^VN"}
    return [
        build_adt("A01", "03-01 08:00", build_dg1("C78.7"), f2="I", f4="E", start="03-01 08:00", **fields),
        build_adt("A03", "03-15 12:00", f36="01", end="03-15 12:00", **fields),
    ]


def read_charts(*documents, **site_keys):
    """Return the charts of `documents`, which are messages or FHIR resources, in order of arrival."""
    site = Site(**site_keys)
    parser, facts = DocumentParser(site), []
    for document in documents:
        facts += parser.parse(document if isinstance(document, bytes) else json.dumps(document).encode())
    assert [fact.reason for fact in facts if isinstance(fact, Rejection)] == []
    for index, fact in enumerate(facts):
        fact.arrival = float(index)
    return build_charts(facts, site, parse_time("04-30 00:00"))
