"""A patient-mode source and `explain`, with the services as processes on real Kafka, Redis and PostgreSQL."""

import pytest
from sqlalchemy import select

from afterward.database.tables import tasks
from tests.support.processes import Installation
from tests.support.servers import wait_until
from tests.support.simulated_feed import run_cli
from tests.support.vendor_harness import (
    SEARCHES,
    build_adt,
    build_server_resources,
    stub_searches,
    write_site_file,
)

pytestmark = pytest.mark.stack


def test_adt_events_fetch_the_chart_and_explain_reports_its_task(
    tmp_path, server, kafka_settings, redis_url, postgres_url
):
    stub_searches(server, build_server_resources("ehr"))
    settings = kafka_settings | {"redis_url": redis_url, "database_url": postgres_url}
    with Installation(tmp_path, **settings, now="2024-03-15T12:01:00Z") as cluster:
        cluster.settings["site"] = write_site_file(tmp_path, "cerner", server.url, SEARCHES)
        for service in ("gateway", "features", "scoring", "alerting"):
            cluster.start(service)
        cluster.produce([build_adt("A01"), build_adt("A03")])

        def list_open_task_patients():
            with cluster.deployment.database.read() as connection:
                return connection.scalars(select(tasks.c.patient).where(tasks.c.status == "requested")).all()

        # The feed alone gives 10 LACE points, below the threshold. The fetched metastasis and ED visit add 6.
        wait_until(lambda: list_open_task_patients() == ["ehr"], cluster.read_logs, 40)
        explanation = run_cli("explain", "100", env=cluster.environment)
    assert "general-discharge: Task raised. The risk is 30.4%" in explanation
