"""Escaping of untrusted text in HTML pages, Markdown cards and CSV exports."""

import csv
import io

import pytest
from markdown_it import MarkdownIt

from afterward.csv_io import escape_cell
from afterward.events import Reason
from tests.support.alerting_harness import build_scored_point, build_stay

MARKUP = '<script>alert(1)</script>"><img src=x onerror=alert(1)>'
PAGES = ("/", "/refresh", "/call-sheet", "/patient?id=p1", "/manager", "/audit")


def test_html_in_any_field_is_escaped_on_every_page(worklist_harness):
    reasons = (Reason(feature="x", label=MARKUP, value=MARKUP, effect=1),)
    risk_fields = {"reasons": reasons, "missing": (MARKUP,), "notes": (MARKUP,), "model": MARKUP}
    task = worklist_harness.create_discharge(
        "p1", name=MARKUP, record_number=MARKUP, facility=MARKUP, **risk_fields
    )
    client = worklist_harness.create_user_client("head-nurse", subject=MARKUP)
    client.submit_action(task, "attempt:No answer", note="</textarea>" + MARKUP)
    responses = [client.get(path) for path in PAGES]
    responses += [
        client.get("/", params={"q": MARKUP, "team": MARKUP}),
        client.submit_action(task, "claim", note=MARKUP),
    ]
    for response in responses:
        assert "&lt;script&gt;" in response.text.lower()
        assert "<script>" not in response.text.lower()
        assert "<img src=x" not in response.text.lower()


def test_html_and_markdown_are_escaped_in_a_card(worklist_harness):
    destination = MARKUP + " [click](https://other.test) ![](x) **now** `a`\n# www.other.test"
    stay = build_stay(disposition="nursing-facility", destination=destination)
    worklist_harness.process_event(5, [stay], build_scored_point(stay, notes=("- " + destination,)))
    (card,) = worklist_harness.fetch_cards("p1")
    assert "script" not in card["summary"]
    paragraphs = [block for block in MarkdownIt().parse(card["detail"]) if block.type == "inline"]
    matching_blocks = [block.children for block in paragraphs if "other.test" in block.content]
    assert [[token.type for token in tokens] for tokens in matching_blocks] == [["text"], ["text"]]
    assert all(" ".join(destination.split()) in tokens[0].content for tokens in matching_blocks)


def test_formulas_are_escaped_in_both_csv_exports(worklist_harness):
    worklist_harness.create_discharge("p1", name="=1+1", record_number="00123")
    client = worklist_harness.create_user_client("head-nurse", subject="=2+2")
    (row,) = csv.DictReader(io.StringIO(client.get("/export.csv").content.decode("utf-8-sig")))
    assert (row["name"], row["record_number"], row["phone"]) == ("'=1+1", "'00123", "'+1 555 0100")
    assert (row["risk_percent"], row["due"]) == ("40.0", "2024-03-11T12:00+00:00")
    assert ",'=2+2,'=2+2," in client.get("/audit.csv").text


@pytest.mark.parametrize(
    "text", ["+1", "-1", "@SUM(A1)", " =1", "\t1", "＝1", "1E5", "1234567890123456", "3-4"]
)
def test_formulas_and_number_like_cells_get_an_apostrophe_prefix(text):
    assert escape_cell(text) == f"'{text}"


def test_plain_text_is_unchanged_and_a_formula_after_a_semicolon_is_escaped():
    for text in ("Anne-Marie O'Neil", "MR-00123", "1234567", "a=b"):
        assert escape_cell(text) == text
    assert escape_cell("Ann;=1+1") == "Ann;'=1+1"
