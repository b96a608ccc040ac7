"""Worklist response times with 100,000 tasks in PostgreSQL: `python -m benchmarks.worklist`.

Starts PostgreSQL, and the application in a separate process. One client sends sequential requests over
loopback, as a logged-in nurse or with a signed JWT, so each time includes writing the audit entries.
"""

import argparse
import json
import multiprocessing
import random
import time
from pathlib import Path
from statistics import quantiles
from tempfile import TemporaryDirectory
from uuid import uuid4

import httpx2
import jwt
import uvicorn
from cryptography.hazmat.primitives.asymmetric import ec
from msgspec.structs import replace
from sqlalchemy import text

from afterward.database.connection import Database
from afterward.database.repository import save_records
from afterward.policy.entities import RecordSet
from afterward.site_config.schema import Site
from afterward.timestamps import DAY, HOUR
from afterward_worklist.app import create_app
from afterward_worklist.auth.sessions import SessionManager
from afterward_worklist.queries.sessions import User
from tests.support.servers import Postgres, find_free_port, run_server, wait_until
from tests.support.task_factory import LIVE, TaskFactory, build_hook_request

FAMILY_NAMES = ("García", "Smith", "Nguyen", "Okafor", "Müller", "Cohen", "Singh", "Rossi", "Kim", "Novak")
WARM_UP_REQUEST_COUNT = 5


def populate_database(database, task_count, open_fraction):
    """Insert `task_count` copies of a real task, `open_fraction` of them open, and return the current time.

    The closed tasks are spread over two years.
    """
    factory, rng = TaskFactory(database), random.Random(0)
    task = factory.create_discharge("p0")
    (assessment,) = factory.assessments
    # Only open tasks' rows are read here, so the others stay small to speed up the inserts.
    full_assessment = replace(
        assessment, row={f"feature_{index}": round(rng.random(), 3) for index in range(300)}
    )
    for start in range(0, task_count, 2000):
        batch = RecordSet([], [], [])
        for index in range(max(start, 1), min(start + 2000, task_count)):
            is_open = index < task_count * open_fraction
            authored_time = factory.now - rng.uniform(0, 4 if is_open else 730) * DAY
            identifiers = {"patient": f"p{index}", "encounter": f"e{index}", "facility": f"site-{index % 10}"}
            batch.assessments.append(
                replace(
                    full_assessment if is_open else assessment,
                    id=f"risk-{index}",
                    as_of=authored_time,
                    **identifiers,
                )
            )
            closed_fields = {
                "status": "completed",
                "closed": authored_time + HOUR,
                "flag_ended": authored_time + HOUR,
            }
            batch.tasks.append(
                replace(
                    task,
                    id=f"task-{index}",
                    assessment=f"risk-{index}",
                    name=f"Patient {rng.choice(FAMILY_NAMES)}",
                    record_number=f"MR{index:07}",
                    risk=rng.uniform(0.12, 0.8),
                    authored=authored_time,
                    modified=authored_time + HOUR,
                    due=authored_time + 2 * DAY,
                    **identifiers | ({} if is_open else closed_fields),
                )
            )
        with database.write() as connection:
            save_records(connection, batch)
    with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.execute(text("VACUUM ANALYZE"))
    return factory.now


def build_site_settings(url, key, directory):
    """Return site settings for `url`, and write the CDS client's public `key` to a file in `directory`."""
    public_jwk = jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True)
    (directory / "keys.json").write_text(json.dumps({"keys": [public_jwk]}))
    access = {
        "public_url": url,
        "oidc": {"issuer": f"{url}/unused", "client_id": "afterward"},
        "roles": {"nurse": {"pathways": ["transition"], "groups": ["nurses"], "manager": True}},
        "cds_clients": [{"issuer": "ehr", "jwks_file": directory / "keys.json", "roles": ["nurse"]}],
    }
    return {"access": access, "pathways": LIVE}


def serve_worklist(database_url, settings, now, port):
    """Run the worklist on `port` with its clock fixed at `now`."""

    def fail_if_called(_):
        raise AssertionError("Nothing that is measured here reads a chart.")

    site = Site.model_validate(settings)
    app = create_app(
        Database(database_url),
        site,
        clock=lambda: now,
        token=None,
        load_chart=fail_if_called,
        score=fail_if_called,
    )
    uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning")


def create_request_builders(client, key, open_task_count):
    """Return, for each table row, a function that builds the request and a text expected in the response."""
    rng = random.Random(1)

    def build_card_request():
        url, now = f"{client.base_url}/cds-services/patient-view", int(time.time())
        claims = {"iss": "ehr", "aud": url, "iat": now, "exp": now + 300, "jti": str(uuid4())}
        headers = {"Authorization": f"Bearer {jwt.encode(claims, jwt.Key.load(key, 'ES384'), 'ES384')}"}
        return client.build_request(
            "POST", url, json=build_hook_request(f"p{rng.randrange(open_task_count)}"), headers=headers
        )

    def create_page_builder(path):
        return lambda: client.build_request("GET", path)

    return {
        "The list": (create_page_builder("/"), 'class="task'),
        "The list, one facility": (create_page_builder("/?facility=site-3"), 'class="task'),
        "Search by name": (create_page_builder("/?q=garcia"), "García"),
        "A patient-view card": (build_card_request, "Call after discharge"),
        "`/fhir/Task`, 100 a page": (create_page_builder("/fhir/Task?status=requested"), '"entry"'),
    }


def is_server_ready(client):
    try:
        return client.get("/cds-services").is_success
    except httpx2.TransportError:
        return False


def print_response_times(client, requests, repeat_count):
    """Send each request `repeat_count` times after a warm-up, and print its median and 95th percentile."""
    print("| Request | Median, ms | 95th percentile, ms |\n|-|-:|-:|")
    for name, (build_request, expected) in requests.items():
        durations_ms = []
        for _ in range(WARM_UP_REQUEST_COUNT + repeat_count):
            response = client.send(build_request())
            assert expected in response.raise_for_status().text
            durations_ms.append(1000 * response.elapsed.total_seconds())
        cut_points = quantiles(durations_ms[WARM_UP_REQUEST_COUNT:], n=20)
        print(f"| {name} | {cut_points[9]:.0f} | {cut_points[18]:.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=100_000)
    parser.add_argument("--open", type=float, default=0.05, help="the share of tasks that are open")
    parser.add_argument("--repeats", type=int, default=100)
    options = parser.parse_args()
    port, key = find_free_port(), ec.generate_private_key(ec.SECP384R1())
    url = f"http://127.0.0.1:{port}"
    with (
        run_server(Postgres) as postgres,
        TemporaryDirectory() as directory,
        httpx2.Client(base_url=url) as client,
    ):
        database_url, settings = postgres.create_database(), build_site_settings(url, key, Path(directory))
        database = Database(database_url)
        database.migrate()
        now = populate_database(database, options.tasks, options.open)
        nurse = User(subject="nurse", name="Nurse", groups=("nurses",))
        client.cookies["afterward-session"] = SessionManager(
            database, Site(**settings).access, None
        ).create_session(nurse)
        server = multiprocessing.get_context("spawn").Process(
            target=serve_worklist, args=(database_url, settings, now, port)
        )
        server.start()
        try:
            wait_until(lambda: is_server_ready(client), "the worklist")
            open_task_count = int(options.tasks * options.open)
            print(f"{options.tasks:,} tasks, {open_task_count:,} of them open.\n")
            print_response_times(
                client, create_request_builders(client, key, open_task_count), options.repeats
            )
        finally:
            server.terminate()
            server.join()


if __name__ == "__main__":
    main()
