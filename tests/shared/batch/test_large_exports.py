import json
import pickle

import pytest

from afterward.batch import export_files, export_reader, process_pool
from afterward.batch.training_table import build_training_table
from afterward.errors import UserError
from afterward.programs import PROGRAMS
from afterward.site_config.loader import load_site
from afterward_simulator.event_stream import iter_events
from tests.support.fhir_builders import build_patient, write_feed


def test_parallel_read_of_many_blocks_matches_serial_read(tmp_path, monkeypatch):
    lines = [text for _, text in iter_events(20, 1)]
    lines.insert(1500, b"{broken")
    (tmp_path / "feed.ndjson").write_bytes(b"\n".join(lines))

    def read_table():
        export = export_reader.read_export([tmp_path], load_site("mimic"))
        table = build_training_table(export, PROGRAMS["general-discharge"])
        return table.write_csv(), export.format_summary(), [record.line for record in export.rejected]

    expected = read_table()
    monkeypatch.setattr(export_files, "BLOCK_BYTES", 50_000)
    monkeypatch.setattr(export_reader, "BLOCK_BYTES", 200_000)
    monkeypatch.setattr(export_reader, "_CHART_JOB_BYTES", 50_000)
    monkeypatch.setattr(process_pool, "_MIN_BYTES_PER_PROCESS", 1)
    assert read_table() == expected
    assert expected[2] == [1501]

    (tmp_path / "later.ndjson.gz").write_text(json.dumps(build_patient()))
    with pytest.raises(UserError, match="not a valid gzip"):
        read_table()


def test_oversized_line_is_rejected_with_its_line_number(tmp_path, monkeypatch):
    monkeypatch.setattr(export_files, "BLOCK_BYTES", 200)
    monkeypatch.setattr(export_files, "MAX_LINE_BYTES", 1000)
    feed = write_feed(tmp_path, *[build_patient()] * 9, build_patient(id="x" * 2000), build_patient())
    with pytest.raises(UserError, match="line 10, exceeds the limit"):
        list(export_files.iter_documents([feed]))


def test_a_block_sent_to_another_process_is_read_again_unless_its_file_was_replaced(tmp_path):
    feed = write_feed(tmp_path, build_patient("a"), build_patient("b"))
    (block,) = export_files.iter_blocks([feed])
    unpickled = pickle.loads(pickle.dumps(block))
    assert list(unpickled.iter_documents()) == list(block.iter_documents())

    write_feed(tmp_path, build_patient("c"), build_patient("d"), name="newer.ndjson").replace(feed)
    with pytest.raises(UserError, match="changed while"):
        list(unpickled.iter_documents())
