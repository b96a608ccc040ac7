"""A refresh request: a control message on `fhir.events` that makes the feature service evaluate every chart.

Scoring and alerting, which cannot access the state store, send one when their input has lost messages.
"""

from collections.abc import Iterable

from afterward.bus.base import FHIR_EVENTS, Message, Producer, Record

_HEADER = "afterward-refresh"
_KEY = _HEADER.encode()
_EMPTY_BUNDLE = b'{"resourceType":"Bundle","type":"collection"}'


def request_refresh(publisher: Producer) -> None:
    """Publish a refresh request, so that the feature service re-evaluates every chart."""
    publisher.publish(FHIR_EVENTS, [Message(_KEY, _EMPTY_BUNDLE, [(_HEADER, b"1")])])


def has_refresh_request(records: Iterable[Record]) -> bool:
    """Return whether any of `records` is a refresh request."""
    return any(record.key == _KEY and record.get_header(_HEADER) is not None for record in records)
