"""`python -m tests.support.fault_injector FAULT serve ...` runs `afterward serve ...` with one fault.

FAULT is `kill:POINT` or `freeze:POINT`, optionally followed by `:reversed`. The product has no such hooks.
"""

import os
import signal
import sys
from pkgutil import resolve_name

from afterward.bus.base import FEATURE_ROWS, FHIR_EVENTS, FHIR_REJECTED, RISK_EVENTS
from afterward.database.offsets import advance_offsets
from afterward.state_store.base import KeyUpdate
from afterward_cli.main import main

BUS, CONSUMER = "afterward.bus.kafka:KafkaBus", "afterward.bus.kafka_consumer:KafkaConsumer"
if os.environ.get("AFTERWARD_RUNTIME") == "faust":
    CONSUMER = "afterward.bus.faust:FaustConsumer"
REDIS, SQLITE = "afterward.state_store.redis:RedisStore", "afterward.state_store.sqlite:SqliteStore"
DATABASE_CONSUMER = "afterward_alerting.consumer:RiskEventConsumer"


def has_items(*arguments):
    return bool(arguments[0])


def match_topic(expected_topic):
    """Return a predicate that matches a non-empty `publish` call to `expected_topic`."""
    return lambda topic, messages: topic == expected_topic and bool(messages)


def has_key_updates(_claim, key_updates):
    return bool(key_updates)


# id: (timing, owner, method, predicate). The fault fires before or after the first call that matches.
CRASH_POINTS = {
    "gateway-received": ("before", BUS, "publish", match_topic(FHIR_EVENTS)),
    "gateway-published": ("after", BUS, "publish", match_topic(FHIR_EVENTS)),
    "features-read": ("before", REDIS, "append", has_items),
    "features-set-aside": ("after", BUS, "publish", match_topic(FHIR_REJECTED)),
    "features-stored": ("after", REDIS, "append", has_items),
    "features-committed": ("after", CONSUMER, "commit", has_items),
    "features-claimed": ("before", BUS, "publish", match_topic(FEATURE_ROWS)),
    "features-published": ("after", BUS, "publish", match_topic(FEATURE_ROWS)),
    "features-settled": ("after", REDIS, "commit_claim", has_key_updates),
    "scoring-scored": ("before", BUS, "publish", match_topic(RISK_EVENTS)),
    "scoring-published": ("after", BUS, "publish", match_topic(RISK_EVENTS)),
    "scoring-committed": ("after", CONSUMER, "commit", has_items),
    "alerting-read": ("before", DATABASE_CONSUMER, "_store_batches", has_items),
    "alerting-uncommitted": (
        "after",
        "afterward_alerting.handler",
        "save_records",
        lambda records: records.tasks,
    ),
    "alerting-saved": ("after", DATABASE_CONSUMER, "_store_batches", has_items),
    "alerting-committed": ("after", CONSUMER, "commit", has_items),
    "embedded-stored": ("after", SQLITE, "append", has_items),
    "embedded-published": ("before", SQLITE, "commit_claim", has_key_updates),
    "embedded-saved": ("after", DATABASE_CONSUMER, "_store_batches", has_items),
}


def inject_fault(point, signal_number):
    """Patch the method of the crash point `point` so that its first matching call sends `signal_number`."""
    timing, owner, name, matches_call = CRASH_POINTS[point]
    owner = resolve_name(owner)
    original, pending_signals = getattr(owner, name), [signal_number]

    def call_with_fault(first_argument, *arguments):
        should_signal = matches_call(*arguments) and pending_signals
        if should_signal and timing == "before":
            os.kill(os.getpid(), pending_signals.pop())
        result = original(first_argument, *arguments)
        if should_signal and timing == "after":
            os.kill(os.getpid(), pending_signals.pop())
        return result

    setattr(owner, name, call_with_fault)


def reverse_commit_orders():
    """Patch the services to clear timers before publishing snapshots, and commit offsets before storing."""
    service = resolve_name("afterward_features.service:FeatureService")
    publish = service._publish

    def commit_claim_first(self, results, claim):
        self._store.commit_claim(claim, [KeyUpdate(result.key_update.keys, None) for result in results])
        publish(self, results, claim)

    consumer = resolve_name(DATABASE_CONSUMER)

    def commit_offsets_first(self, timeout):
        self.synchronize()
        if batches := self._consumer.poll(timeout, self._state.offsets):
            with self._database.write() as connection:
                advance_offsets(connection, self._state.topic_id, batches)
            self._store_batches(batches)  # the crash comes first

    service._publish, consumer.step = commit_claim_first, commit_offsets_first


if __name__ == "__main__":
    action, point, *modifiers = sys.argv.pop(1).split(":")
    if modifiers:
        reverse_commit_orders()
    inject_fault(point, {"kill": signal.SIGKILL, "freeze": signal.SIGSTOP}[action])
    main()
