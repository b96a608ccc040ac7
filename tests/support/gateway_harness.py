"""A gateway on a loopback port, with the embedded bus and store behind it."""

import threading
import time
from contextlib import contextmanager

import httpx2
import uvicorn

from afterward.bus.base import BACKFILL_HEADER, FHIR_EVENTS, FHIR_REJECTED
from afterward.bus.dead_letter_message import DeadLetterMessage
from afterward.bus.sqlite import SqliteBus
from afterward.chart.facts import ObservationFact
from afterward.chart.versions import resolve_versions
from afterward.errors import TransientError
from afterward.fhir.parser import FhirParser
from afterward.runtime.http_server import create_base_app, open_listener
from afterward.site_config.schema import Site
from afterward.state_store.linked_facts import LinkedFacts
from afterward.state_store.sqlite import SqliteStore
from afterward_features.message_parser import parse_records
from afterward_gateway.routes import create_ingest_router
from afterward_gateway.sources.patient_source import FeedAccess
from afterward_gateway.sources.scheduler import run_sources

TOKEN = "the-token-of-these-tests"


class GatewayHarness:
    """A gateway for tests. Its next `transient_error_count` publish calls fail."""

    def __init__(self, directory):
        self.bus, self.store = SqliteBus(directory / "bus.db"), SqliteStore(directory / "store.db")
        self.site, self.port, self.transient_error_count = Site(), 0, 0

    def publish(self, topic, messages):
        if self.transient_error_count:
            self.transient_error_count -= 1
            raise TransientError("the disk is full")
        self.bus.publish(topic, messages)

    @contextmanager
    def serve(self, **site):
        """Serve the ingest routes with the `site` settings, on the same port each time."""
        self.site, app = Site.model_validate(site), create_base_app()
        app.include_router(create_ingest_router(self, self.site, [TOKEN, f"old-{TOKEN}"], self.store))
        listener = open_listener("127.0.0.1", self.port)
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, lifespan="off"))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            headers = {"Authorization": f"Bearer {TOKEN}"}
            with httpx2.Client(base_url=self.url, headers=headers, timeout=60, verify=False) as self.http:
                yield self
        finally:
            while not server.started and thread.is_alive():
                time.sleep(0.01)
            server.should_exit = True
            thread.join()

    @contextmanager
    def run_sources(self, **source):
        """Run the source scheduler for one `source` in a thread during the block."""
        stop, site = threading.Event(), Site.model_validate({"sources": [source]})
        feed = FeedAccess(self.bus, self.store, time.time)
        thread = threading.Thread(target=run_sources, args=[site, self, feed, stop])
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def read_records(self, topic=FHIR_EVENTS):
        return [
            record
            for batch in self.bus.scan(topic, {}, self.bus.get_end_offsets(topic))
            for record in batch.records
        ]

    def read_keys(self, is_backfill=None):
        """Return the published message keys, optionally only backfill or only live ones."""
        return [
            record.key.decode()
            for record in self.read_records()
            if is_backfill in (None, record.get_header(BACKFILL_HEADER) is not None)
        ]

    def read_dead_letters(self):
        return [DeadLetterMessage.from_record(record) for record in self.read_records(FHIR_REJECTED)]

    def resolve_facts(self):
        """Return the current version of each fact that the published messages produce, by resource."""
        key_writes, _ = parse_records(FhirParser(self.site), self.read_records())
        stored_facts = [
            dict(zip(key_write.facts, key_write.arrivals, strict=True)) for key_write in key_writes
        ]
        return resolve_versions(entry.fact for entry in LinkedFacts([], stored_facts).list_stored_facts())[0]

    def get_sodium_values(self):
        """Return the current sodium values, by Observation id."""
        results = (fact for fact in self.resolve_facts().values() if isinstance(fact, ObservationFact))
        return {fact.resource.partition("/")[2]: dict(fact.values)["sodium"] for fact in results}

    def close(self):
        self.bus.close()
        self.store.close()
