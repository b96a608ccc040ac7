"""Synthea's bundles, which are coded in SNOMED alone and mark few admissions as planned or not."""

import pytest

from afterward.batch.export_reader import read_export
from afterward.batch.training_table import build_training_table
from afterward.programs import PROGRAMS
from afterward.site_config.schema import Site
from afterward.timestamps import compute_horizon_end
from afterward_cli.profiling.profile import build_feed_profile

pytestmark = pytest.mark.public


@pytest.fixture(scope="module")
def export(shared_directory):
    return read_export([shared_directory / "data" / "synthea-bundles"], Site())


def test_the_49_heart_failure_diagnoses_are_recognised(export):
    diagnoses = build_feed_profile(export).diagnoses
    assert diagnoses["heart_failure"] == diagnoses["charlson_heart_failure"] == 49


def test_charlson_counts_heart_failure_and_metastases(export):
    rows = build_training_table(export, PROGRAMS["general-discharge"])
    heart_failure_rows, metastasis_rows = rows.filter(heart_failure=1), rows.filter(metastasis=1)
    assert len(heart_failure_rows) > 49
    assert heart_failure_rows["charlson"].min() == 1
    assert not metastasis_rows.is_empty()
    assert metastasis_rows["charlson"].min() >= 6


def test_readmissions_for_chemoradiation_are_planned(export):
    readmission_count = sum(
        next_stay.start < compute_horizon_end(stay.end, 30, export.site.zone)
        for chart in export.iter_charts()
        for stay, next_stay in zip(chart.stays, chart.stays[1:], strict=False)
    )
    assert readmission_count > 100
    assert build_training_table(export, PROGRAMS["general-discharge"])["label"].sum() == 2
