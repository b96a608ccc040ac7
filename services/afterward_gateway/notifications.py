"""Topic-based subscription notifications (the R4 and R4B backport), and detection of missed events."""

import threading
import time
from hashlib import sha256

from msgspec import Raw, Struct, json

from afterward.domain_types import READ_TYPES
from afterward.errors import InvalidRecordError
from afterward.fhir.decoding import decode_document
from afterward.fhir.references import split_url
from afterward.fhir.resources import Element
from afterward.runtime import metrics
from afterward.runtime.logs import log
from afterward.state_store.base import CheckpointStore

CATCH_UP_CHECKPOINT = "catch-up"
"""This checkpoint changes whenever the sources should be polled at once. Every gateway process reads it."""


class _Reference(Element, frozen=True):
    reference: str = ""


class _Parameter(Element, frozen=True):
    name: str = ""
    value_code: str = ""
    value_string: str = ""
    value_unsigned_int: int | None = None
    value_reference: _Reference = _Reference()
    part: tuple[_Parameter, ...] = ()


class _Event(Element, frozen=True):
    event_number: str | int | None = None
    focus: _Reference = _Reference()


class _Status(Element, frozen=True):
    """R4B's SubscriptionStatus. R4 lacks that resource, and carries the same data in `parameter`."""

    subscription: _Reference = _Reference()
    status: str = ""
    type: str = ""
    events_since_subscription_start: str | int | None = None
    notification_event: tuple[_Event, ...] = ()
    parameter: tuple[_Parameter, ...] = ()


class _StatusEntry(Element, frozen=True):
    resource: _Status = _Status()


class _Resource(Element, frozen=True):
    resource_type: str = ""
    id: str = ""


class _Request(Element, frozen=True):
    method: str = ""
    url: str = ""


class _Entry(Element, frozen=True):
    full_url: str = ""
    resource: _Resource | None = None
    request: _Request = _Request()


class _Bundle(Element, frozen=True):
    type: str = ""
    entry: tuple[Raw, ...] = ()


_BUNDLE_DECODER, _STATUS_ENTRY_DECODER, _ENTRY_DECODER = (
    json.Decoder(_Bundle),
    json.Decoder(_StatusEntry),
    json.Decoder(_Entry),
)
_EMPTY_PARAMETER = _Parameter()


class SubscriptionNotification(Struct):
    """What a notification Bundle reports about its subscription and events."""

    subscription: str
    stopped: bool
    """The server sends no more events until the subscription is reactivated."""
    total_event_count: int | None
    event_numbers: frozenset[int]
    lacks_content: bool
    """It reports a change without the resource: its content is `empty` or `id-only`."""


def _find_parameter(parameters: tuple[_Parameter, ...], name: str) -> _Parameter:
    """Return the first of `parameters` called `name`, or an empty parameter."""
    return next((parameter for parameter in parameters if parameter.name == name), _EMPTY_PARAMETER)


def _find_count(parameters: tuple[_Parameter, ...], name: str) -> str | int | None:
    """Return the string or integer value of the count parameter called `name`."""
    parameter = _find_parameter(parameters, name)
    return parameter.value_string or parameter.value_unsigned_int


def _convert_parameters(parameters: tuple[_Parameter, ...]) -> _Status:
    """Convert R4's Parameters form of a subscription status to the R4B form."""
    events = [parameter.part for parameter in parameters if parameter.name == "notification-event"]
    return _Status(
        _find_parameter(parameters, "subscription").value_reference,
        _find_parameter(parameters, "status").value_code,
        _find_parameter(parameters, "type").value_code,
        _find_count(parameters, "events-since-subscription-start"),
        tuple(
            _Event(_find_count(parts, "event-number"), _find_parameter(parts, "focus").value_reference)
            for parts in events
        ),
    )


def _parse_count(value: str | int | None) -> int | None:
    """Return `value` as a non-negative integer of under 20 digits, or None if it is not one."""
    text = str(value)
    return int(text) if text.isdecimal() and len(text) < 20 else None


def _parse_resource_url(url: str) -> tuple[str, str] | None:
    """Return the (resource type, id) that `url` refers to, or None."""
    return parts[1:] if (parts := split_url(url)) else None


def _collect_included_resources(entries: tuple[Raw, ...]) -> set[str | tuple[str, str] | None]:
    """Return the full URLs and (type, id) pairs of the resources and deletions that `entries` contain."""
    names: set[str | tuple[str, str] | None] = set()
    for raw in entries:
        try:
            entry = decode_document(_ENTRY_DECODER, raw)
        except InvalidRecordError:
            continue  # `IngestBatch` dead-letters it.
        if entry.resource:
            names |= {entry.full_url, (entry.resource.resource_type, entry.resource.id)}
        elif entry.request.method == "DELETE":
            names |= {entry.full_url, _parse_resource_url(entry.request.url)}
    return names - {"", None}


def parse_notification(document: bytes) -> SubscriptionNotification | None:
    """Return the notification in `document`, or None if it is not a notification Bundle."""
    try:
        bundle = decode_document(_BUNDLE_DECODER, document)
        if bundle.type != "history" or not bundle.entry:
            return None
        first_resource = decode_document(_STATUS_ENTRY_DECODER, bundle.entry[0]).resource
    except InvalidRecordError:
        return None
    status = _convert_parameters(first_resource.parameter) if first_resource.parameter else first_resource
    if not status.subscription.reference:
        return None
    events, included = status.notification_event, _collect_included_resources(bundle.entry[1:])

    def is_missing(focus: str) -> bool:
        resource = _parse_resource_url(focus)
        is_read = resource is None or resource[0] in READ_TYPES
        return is_read and not included & {focus, resource}

    numbers = frozenset(
        number for event in events if (number := _parse_count(event.event_number)) is not None
    )
    total_count = _parse_count(status.events_since_subscription_start)
    return SubscriptionNotification(
        status.subscription.reference,
        stopped=status.status in ("error", "off"),
        total_event_count=max(numbers, default=None) if total_count is None else total_count,
        event_numbers=numbers,
        lacks_content=any(is_missing(event.focus.reference) for event in events)
        or (status.type == "event-notification" and not (events or included)),
    )


class SubscriptionTracker:
    """Counts each subscription's events, across restarts."""

    def __init__(self, checkpoints: CheckpointStore) -> None:
        self._checkpoints = checkpoints
        self.lock = threading.Lock()
        """Hold it from `count_missed_events` until `record_notification`."""

    def _load_event_count(self, notification: SubscriptionNotification) -> int | None:
        """Return the stored event count of the notification's subscription, or None if it is new."""
        last_count = self._checkpoints.get_checkpoint(_build_checkpoint_key(notification))
        return None if last_count is None else int(last_count)

    def count_missed_events(self, notification: SubscriptionNotification) -> int:
        """Return how many events before `notification` never arrived, logging any.

        Counting starts at a subscription's first notification.
        """
        last_count, total_count = self._load_event_count(notification), notification.total_event_count
        if last_count is None or total_count is None or total_count <= last_count:
            return 0
        missed_count = (
            total_count
            - last_count
            - sum(last_count < number <= total_count for number in notification.event_numbers)
        )
        if missed_count:
            metrics.NOTIFICATIONS_LOST.inc(missed_count)
            log.warning("notifications were lost", events=missed_count, after=last_count)
        return missed_count

    def record_notification(self, notification: SubscriptionNotification) -> None:
        """Store the event count of `notification` as its subscription's checkpoint."""
        last_count, total_count = self._load_event_count(notification), notification.total_event_count
        # A lower count is a redelivery, but in a handshake or heartbeat it means that the counter was reset.
        if total_count is not None and (
            last_count is None or total_count > last_count or not notification.event_numbers
        ):
            self._checkpoints.set_checkpoint(_build_checkpoint_key(notification), str(total_count))

    def request_catch_up(self) -> None:
        """Make every gateway process poll its sources now."""
        self._checkpoints.set_checkpoint(CATCH_UP_CHECKPOINT, str(time.time_ns()))


def _build_checkpoint_key(notification: SubscriptionNotification) -> str:
    return f"subscription:{sha256(notification.subscription.encode()).hexdigest()[:32]}"
