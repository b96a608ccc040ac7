"""Delimiters, rows that describe no patient, and repeated encounters."""

from datetime import UTC

import pytest

from afterward.errors import UserError
from afterward_training.prediction import predict_table
from afterward_training.tables.labeled_rows import build_labeled_dataset
from afterward_training.tables.reader import read_table
from tests.support.training_fixtures import store_linear_model

HEADER = "patient,age,sodium_last,ward\n"
ROWS = "p1,70,131,east\np2,55,140,west\np3,81,128,east\n"


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text):
        (tmp_path / "table.csv").write_text(text, encoding="utf-8")
        return read_table(tmp_path / "table.csv")

    return write_and_read


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('age;"sodium, serum, last"\n70;131\n', {"age": [70], "sodium, serum, last": [131]}),
        ('age;"sodium, serum, last"\n', {"age": [], "sodium, serum, last": []}),
        ("age;sodium, serum\n70;131,5\n", {"age": [70], "sodium, serum": [131.5]}),
        ('"a,\nb,c"\tage\n1\t70\n', {"a,\nb,c": [1], "age": [70]}),
        ('age,"a;b;c"\n70,1\n', {"age": [70], "a;b;c": [1]}),
        ("age,a|b|c\n70,1\n", {"age": [70], "a|b|c": [1]}),
        ('"sep=;"\n\nage;lace\n70;1\n', {"age": [70], "lace": [1]}),
    ],
)
def test_delimiter_is_detected_despite_punctuation_in_headings(read_text, text, expected):
    assert read_text(text).to_dict(as_series=False) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sep=", "one delimiter"),
        ("sep=\nage\n70\n", "one delimiter"),
        ('sep="\nage\n70\n', "one delimiter"),
        ("sep=;", "no header"),
        ("sep=;\n\n", "no header"),
        (",,\n,,\n", "must be the header"),
        ("# Exported on Monday\n" + HEADER + ROWS, "must be the header"),
    ],
)
def test_incomplete_preamble_is_rejected(read_text, text, message):
    with pytest.raises(UserError, match=message):
        read_text(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + ",years,mmol/L,\n" + ROWS, "Row 1 .*units"),
        (HEADER + "id,-,[mmol/L],text\n" + ROWS, "Row 1 .*units"),
        (HEADER + ",-,-,-\n" + ROWS, "Row 1 .*units"),
        (HEADER + ",-,-,\n" + ROWS, "Row 1 .*units"),
        ("lace,weight\n,kg\n9,70\n12,82\n", "Row 1 .*units"),
        (HEADER + ROWS + "Total,206,399,\n", "Row 4 .*total"),
        (HEADER + ROWS + "Grand Total:,,399,\n,,,\n", "Row 4 .*total"),
        (HEADER + ROWS + "Subtotal,206,399,\np4,60,135,east\n", "Row 4 .*total"),
        (HEADER + "AVERAGE,68.7,133,\n" + ROWS, "Row 1 .*total"),
        (HEADER + ROWS + ",68.7,133,\n", "Row 4 .*total"),
        ("ward,age\neast,70\nwest,56\nMean,63\n", "Row 3 .*total"),
        ("age,sodium_last\n70,131\n55,140\n81,128\n206,399\n", "Row 4 .*total"),
    ],
)
def test_units_or_totals_row_is_rejected_with_its_row_number(read_text, text, message):
    with pytest.raises(UserError, match=message):
        read_text(text)


@pytest.mark.parametrize(
    "text",
    [
        "lace\n3\n4\n7\n",
        "replacement,age\ntotal,70\npartial,60\ntotal,65\n",
        "patient,replacement,age\np1,partial,70\np2,partial,60\np3,total,65\n",
        "patient,crp,age\np1,<5,\np2,12,60\np3,40,65\n",
        "patient,icd9\np1,V45\np2,428\np3,250\n",
        "patient,age,ward\np1,,east\np2,60,west\np3,65,west\n",
    ],
)
def test_patient_rows_are_not_mistaken_for_units_or_totals(read_text, text):
    assert len(read_text(text)) == 3


def test_predict_matches_headers_in_any_letter_case_and_returns_ids(read_text, tmp_path):
    store_linear_model(tmp_path, "heart-failure", age=0.03, sodium_last=-0.01)
    expected = predict_table("heart-failure", read_text(HEADER + ROWS), tmp_path)
    assert expected["patient"].to_list() == ["p1", "p2", "p3"]
    for header in (HEADER.upper(), "Patient,Age,Sodium Last,Ward\n"):
        assert predict_table("heart-failure", read_text(header + ROWS), tmp_path).equals(expected)
    with pytest.raises(UserError, match="'AGE' and 'Age' both match"):
        predict_table("heart-failure", read_text("AGE,Age,sodium_last\n70,7,131\n"), tmp_path)


def test_training_rows_count_each_encounter_once(read_text):
    text = "patient,encounter,label,age\np1,1,0,70\np2,1,1,55\np2,,1,55\np2,,0,56\np1,1,0,70\n"
    assert sorted(build_labeled_dataset(read_text(text), UTC).row_indices) == [0, 1, 2, 3]
    with pytest.raises(UserError, match="Rows 2 and 6 have the same 'encounter' but differ in 'age'"):
        build_labeled_dataset(read_text(text + "p2,1,1,57\n"), UTC)
