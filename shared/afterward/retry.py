"""Exponential backoff, and the retry loop that applies it."""

import random
import threading
from collections.abc import Callable
from dataclasses import dataclass

from afterward.errors import TransientError

_MAX_DOUBLINGS = 20


class RetryAfterError(TransientError):
    """A transient error whose `retry_after`, if set, is the delay in seconds that a server requested."""

    retry_after: float | None = None


class RetryCancelledError(Exception):
    """The stop event was set before an attempt succeeded."""


@dataclass(frozen=True)
class Backoff:
    """A delay that starts at `initial_seconds` and doubles after each failure, up to `max_seconds`.

    With `jitter`, each delay is multiplied by a random factor between 0.5 and 1.
    """

    initial_seconds: float
    max_seconds: float
    jitter: bool = True

    def compute_delay(self, error: Exception, failure_count: int) -> float:
        """Return the seconds to wait after `failure_count` (1 or more) consecutive failures.

        The delay is never less than the `retry_after` of `error`, the latest failure.
        """
        doublings = min(failure_count - 1, _MAX_DOUBLINGS)
        delay_seconds = min(self.initial_seconds * 2.0**doublings, self.max_seconds)
        if self.jitter:
            delay_seconds *= random.uniform(0.5, 1)
        if isinstance(error, RetryAfterError) and error.retry_after:
            return max(error.retry_after, delay_seconds)
        return delay_seconds


def call_with_retry[T](
    operation: Callable[[], T],
    backoff: Backoff,
    before_retry: Callable[[Exception, float], None],
    *,
    retry_on: type[Exception] = TransientError,
    stop: threading.Event | None = None,
) -> T:
    """Call `operation` until it returns without raising `retry_on`, and return its result.

    `before_retry` receives each error and the delay in seconds that will follow it; it may raise to give up.
    Raises `RetryCancelledError` if `stop` is set before an attempt or during a delay.
    """
    stop = stop or threading.Event()
    failure_count = 0
    while not stop.is_set():
        try:
            return operation()
        except retry_on as error:
            failure_count += 1
            delay_seconds = backoff.compute_delay(error, failure_count)
            before_retry(error, delay_seconds)
        stop.wait(delay_seconds)
    raise RetryCancelledError
