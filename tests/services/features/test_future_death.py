"""A reported death takes effect immediately, unless the user has chosen a cut-off before it."""

import time

from afterward.batch.export_reader import read_export
from afterward.site_config.schema import Site
from afterward.timestamps import HOUR, to_iso
from tests.support import fhir_builders
from tests.support.embedded_harness import (
    NOW,
    build_high_risk_discharge,
    open_embedded,
    read_tasks,
    send_resources,
)


def test_future_dated_death_cancels_task_immediately(tmp_path):
    with open_embedded(tmp_path, *build_high_risk_discharge()) as deployment:
        send_resources(deployment, fhir_builders.build_patient(deceasedDateTime=to_iso(NOW + 5 * HOUR)))
        assert [(task.status, task.reason) for task in read_tasks(deployment)] == [
            ("cancelled", "The patient has died.")
        ]


def test_export_applies_future_dated_death_only_without_cutoff(tmp_path):
    path = fhir_builders.write_feed(
        tmp_path, *build_high_risk_discharge(deceasedDateTime=to_iso(time.time() + 5 * HOUR))
    )
    for until, expected in [(None, True), (to_iso(NOW), False)]:
        (chart,) = read_export([path], Site(), until).iter_charts()
        assert chart.is_dead_at(chart.watermark) == expected
