import gzip
from datetime import UTC
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from afterward.errors import UserError
from afterward_training.tables.labeled_rows import build_labeled_dataset
from afterward_training.tables.numeric_parsing import is_mostly_numeric_text, require_numeric_column
from afterward_training.tables.reader import normalize_table, read_table

CSV_TEXT = "patient,label,sodium,ward\n007,1,131.5,Süd\np2,0,,East\n"
EXPECTED_COLUMNS = {
    "patient": ["007", "p2"],
    "label": [1, 0],
    "sodium": [131.5, None],
    "ward": ["Süd", "East"],
}


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(content, name="table.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(tmp_path / name)

    return write_and_read


@pytest.mark.parametrize(
    "content",
    [
        CSV_TEXT,
        "\ufeff" + CSV_TEXT.replace("\n", "\r\n"),
        CSV_TEXT.replace("\n", "\r"),
        CSV_TEXT.replace(",", "\t"),
        CSV_TEXT.replace(",", ";").replace(".", ","),
        "sep=;\n" + CSV_TEXT.replace(",", ";"),
        CSV_TEXT.replace(",", " , "),
        CSV_TEXT.replace("131.5", '"131,5"'),
        CSV_TEXT.replace(",,", ",#N/A,").replace(",1,", ",TRUE,").replace(",0,", ",FALSE,"),
        CSV_TEXT.replace("patient,label", "Patient,LABEL") + ",,,\n\n",
        ",patient,label,sodium,ward\n0,007,1.0,131.5,Süd\n1,p2,0.0,NA,East\n",
    ],
)
def test_spreadsheet_dialects_parse_to_the_same_table(read_content, content):
    assert read_content(content).to_dict(as_series=False) == EXPECTED_COLUMNS


def test_gzip_and_parquet_read_the_same(read_content, tmp_path):
    pl.DataFrame(EXPECTED_COLUMNS).write_parquet(tmp_path / "table.parquet")
    assert read_table(tmp_path / "table.parquet").equals(
        read_content(gzip.compress(CSV_TEXT.encode()), "table.csv.gz")
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (CSV_TEXT.encode("cp1252"), "not UTF-8"),
        (CSV_TEXT.encode("utf-16"), "not UTF-8"),
        ("Discharges, 2024\n" + CSV_TEXT, "first line must be the header"),
        (CSV_TEXT + "p3,1\n", "Row 3 has 2 cells"),
        (CSV_TEXT + 'p3,1,140,"East\n', "truncated"),
        (CSV_TEXT.replace("ward", "sodium"), "'sodium' more than once"),
        ("patient;a;b\np1;1,5;1.250\n", "'b', row 1.*decimals or thousands"),
        (",".join(f"c{index}" for index in range(2001)), "limit is 2,000"),
    ],
)
def test_malformed_table_is_rejected_with_its_cause(read_content, content, message):
    with pytest.raises(UserError, match=message):
        read_content(content)


@pytest.mark.parametrize("other_values", ["1.5;2.5", "1,5;2.5"])
def test_ambiguous_number_is_rejected_only_if_its_column_is_used(read_content, other_values):
    table = normalize_table(read_content("cost;other\n900;{}\n1,315;{}\n".format(*other_values.split(";"))))
    assert is_mostly_numeric_text(table["cost"])
    with pytest.raises(UserError, match=r"'cost', row 2.*decimals or thousands"):
        require_numeric_column(table["cost"])


def test_row_of_empty_cells_is_preserved(read_content):
    assert read_content("a,b\n1,2\n,\n\n3,4\n")["a"].to_list() == [1, None, 3]


def test_diagnosis_codes_are_categories_but_numbers_with_stray_text_are_not():
    assert not is_mostly_numeric_text(pl.Series(["428", "250.01", "V45", "414"]))
    assert not is_mostly_numeric_text(pl.Series([">7", "None", ">8", "Norm"]))
    assert is_mostly_numeric_text(pl.Series(["4.1", "3.9", "<0.5", "5"]))
    assert is_mostly_numeric_text(pl.Series(["1,250.5", "2,000.0"]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("patient,outcome\np1,1\n", "no column 'label'"),
        ("label,age\n1,70\n", "no column 'patient'"),
        ("patient,label\np1,1\np2,2\n", "'label'.*row 2"),
        ("patient,label\np1,1\np2,yes\n", "'label'.*row 2"),
        ("patient,label\np1,1\n,0\n", "Row 2 has no patient"),
        ("patient,label,as_of\np1,1,01/02/2024\n", "'as_of', row 1"),
        ("patient,label,meta_died_on\np1,0,\np2,1,01/02/2024\n", "'meta_died_on', row 2"),
        ("patient,label,meta_died_in_horizon\np1,0,yes\n", "'meta_died_in_horizon'.*row 1"),
    ],
)
def test_invalid_labels_patients_and_times_are_reported(read_content, content, message):
    with pytest.raises(UserError, match=message):
        build_labeled_dataset(read_content(content), UTC)


def test_unlabelled_rows_are_dropped_and_naive_times_use_the_site_zone(read_content):
    table = read_content("patient,label,as_of\np1,,\np2,1,1970-01-01 01:00\n")
    dataset = build_labeled_dataset(table, ZoneInfo("Europe/Berlin"))
    assert (dataset.row_indices.tolist(), dataset.as_of.tolist()) == ([1], [0])
