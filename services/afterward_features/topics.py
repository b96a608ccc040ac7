"""Detects recreated topics by comparing their ids with those in the state store."""

import time
from math import inf

from afterward.bus.base import ERASURES, FHIR_EVENTS, FHIR_REJECTED, SNAPSHOT_TOPICS, Bus, Consumer
from afterward.chart.storage_keys import is_shared_key
from afterward.runtime.losses import report_topic_loss
from afterward.state_store.base import TOPIC_ID, StateStore
from afterward_features.rebuild import BEYOND_TOPIC

_OUTPUT_CHECK_SECONDS = 2


def refresh_charts(store: StateStore) -> None:
    """Make every chart due, so that its snapshot is published again."""
    for page in store.iter_key_pages():
        store.schedule_keys([key for key in page if not is_shared_key(key)])


class TopicMonitor:
    """Detects recreated input and output topics, and resets the state that depends on them."""

    def __init__(self, bus: Bus, store: StateStore, consumer: Consumer) -> None:
        self._bus, self._store, self._consumer = bus, store, consumer
        self._next_output_check = -inf
        self.input_id = ""
        """The id of `fhir.events` that the consumer's batches belong to."""

    def check_input(self) -> bool:
        """Rewind the store and the consumer if `fhir.events` was recreated. True if `input_id` changed."""
        stored_id, topic_id = self._store.get_checkpoint(TOPIC_ID) or "", self._bus.get_topic_id(FHIR_EVENTS)
        if stored_id != topic_id:
            if stored_id:
                self._store.set_checkpoint(BEYOND_TOPIC, "1")
            if self._store.replace_topic_id(stored_id, topic_id) and stored_id:
                report_topic_loss(FHIR_EVENTS, "was recreated")
        previous_id, self.input_id = self.input_id, topic_id
        if previous_id and previous_id != topic_id:
            self._consumer.reset()
        return previous_id != topic_id

    def check_outputs(self) -> None:
        """Report recreated output topics, and republish all snapshots if a snapshot topic was one.

        The old topic may have held unconsumed messages. Checks at most every two seconds.
        """
        if time.monotonic() < self._next_output_check:
            return
        for topic in (*SNAPSHOT_TOPICS, FHIR_REJECTED, ERASURES):
            name = f"{TOPIC_ID}:{topic}"
            stored_id, topic_id = self._store.get_checkpoint(name), self._bus.get_topic_id(topic)
            if stored_id == topic_id:
                continue
            if stored_id:
                report_topic_loss(topic, "was recreated")
                if topic in SNAPSHOT_TOPICS:
                    refresh_charts(self._store)
            self._store.set_checkpoint(name, topic_id)  # last, so that a crash repeats the refresh
        self._next_output_check = time.monotonic() + _OUTPUT_CHECK_SECONDS
