"""A bound on the total size of the requests that one process holds at a time."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from afterward.fhir.limits import MAX_DOCUMENT_BYTES

SMALL_REQUEST_BYTES = 2**20
CAPACITY_BYTES = MAX_DOCUMENT_BYTES + 64 * SMALL_REQUEST_BYTES
"""Handling a request takes up to six times the size that it reserves."""
_SMALL_REQUEST_HEADROOM = 32 * SMALL_REQUEST_BYTES
"""Larger requests leave this much free, so that a backfill does not displace live events."""


class CapacityExceededError(Exception):
    """The memory budget is in use. The request can be retried once others have finished."""


class Capacity:
    """The process's memory budget for request bodies, shared by all reservations."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.reserved_bytes = 0

    @contextmanager
    def open_reservation(self) -> Iterator[Reservation]:
        """Yield an empty reservation, and release its bytes on exit."""
        reservation = Reservation(self)
        try:
            yield reservation
        finally:
            with self.lock:
                self.reserved_bytes -= reservation.size


@dataclass
class Reservation:
    """One request's share of the budget, `size` bytes.

    It grows as the body arrives and is decompressed, so a stalled client holds only what it has sent.
    """

    capacity: Capacity
    size: int = 0

    def check_size(self, size: int) -> None:
        """Raise `CapacityExceededError` if growing to `size` bytes would exceed the budget."""
        limit = CAPACITY_BYTES - (_SMALL_REQUEST_HEADROOM if size > SMALL_REQUEST_BYTES else 0)
        if self.capacity.reserved_bytes - self.size + size > limit:
            raise CapacityExceededError

    def reserve_bytes(self, size: int) -> None:
        """Grow the reservation to at least `size` bytes, or raise `CapacityExceededError`.

        A failure releases the whole reservation at once, so that one of several competing requests succeeds.
        """
        if size <= self.size:
            return
        with self.capacity.lock:
            self.capacity.reserved_bytes -= self.size
            self.size = 0
            self.check_size(size)
            self.size = size
            self.capacity.reserved_bytes += size
