"""`afterward check` on HL7 v2 messages that others made. The counts are those of the files themselves."""

import pytest

from afterward.batch.export_files import iter_documents
from afterward.batch.export_reader import read_export
from afterward.site_config.schema import Site
from afterward_cli.profiling.report import format_check_report

pytestmark = pytest.mark.public

SITE = Site(timezone="America/Chicago")


def test_every_sample_message_is_read(shared_directory):
    directory = shared_directory / "data/hl7v2-samples"
    files = {path for path in directory.glob("*/*") if path.name not in ("LICENSE", "SOURCE.md")}
    paths = [path for path, _, _ in iter_documents([directory])]
    assert (set(paths), len(paths)) == (files, 1116)
    assert read_export([directory], SITE).rejected == []


def test_report_on_simulated_hospital_matches_its_messages(shared_directory):
    path = shared_directory / "data/hl7v2-samples/simhospital/messages.out"
    admission_count = path.read_bytes().count(b"|ADT^A01|")
    words = " ".join(format_check_report(read_export([path], SITE)).split())
    assert f"Stays: all {admission_count}, discharged 0" in words
    assert f'"v2-0007|28b" = "?" # {admission_count} ×' in words
