"""CPU time and memory of monitoring on a large synthetic database.

Usage: `python -m benchmarks.monitoring [ASSESSMENT_COUNT]`
"""

import resource
import sys
import time
from collections.abc import Callable
from datetime import UTC
from tempfile import TemporaryDirectory
from typing import NoReturn

from fastapi.testclient import TestClient

from afterward.database.connection import Database
from afterward.features.registry import FEATURES
from afterward.monitoring.gauge_updater import GaugeUpdater
from afterward.monitoring.monthly_aggregation import aggregate_due_months
from afterward.site_config.schema import Site
from afterward_worklist.app import create_app
from tests.support.assessment_factory import NOW, generate_assessments, save_assessments

_TOKEN = "the-token-of-this-benchmark"
_ROW = dict.fromkeys([name for name in list(FEATURES)[::2] if name not in ("age", "sex")], 12.5)
_BATCH_SIZE = 2000


def print_resource_usage(title: str, function: Callable[[], object]) -> None:
    """Call `function`, and print its CPU time and the process's peak memory under `title`."""
    cpu_start = time.process_time()
    function()
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"{title}: {time.process_time() - cpu_start:.2f} s of CPU, peak {peak_megabytes:.0f} MB", flush=True
    )


def main(assessment_count: int) -> None:
    with TemporaryDirectory() as directory:
        database, site = Database(f"sqlite:///{directory}/ledger.sqlite"), Site()
        database.migrate()
        batches = (
            generate_assessments(_BATCH_SIZE, (0, 510), seed=seed, row=_ROW)
            for seed in range(assessment_count // _BATCH_SIZE)
        )
        print_resource_usage(
            f"Storing {assessment_count:,} rows of {len(_ROW)} values",
            lambda: [save_assessments(database, batch) for batch in batches],
        )
        print_resource_usage("Summing every month", lambda: aggregate_due_months(database, UTC, NOW))
        print_resource_usage(
            "A round with no month due", lambda: GaugeUpdater(site).update_model_gauges(database, NOW)
        )
        app = create_app(
            database, site, clock=lambda: NOW, token=_TOKEN, load_chart=lambda _: None, score=_fail_if_called
        )
        client = TestClient(app, headers={"Authorization": f"Bearer {_TOKEN}"})
        for attempt in ("first", "again"):
            print_resource_usage(f"The page, {attempt}", lambda: client.get("/monitoring").raise_for_status())


def _fail_if_called(_: object) -> NoReturn:
    """Stand in for the scorer, which no measured code calls."""
    raise NotImplementedError


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200_000)
