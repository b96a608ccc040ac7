import threading

import pytest

from afterward.errors import TransientError, UserError
from afterward.retry import Backoff, RetryAfterError, RetryCancelledError, call_with_retry

SHORT_BACKOFF = Backoff(initial_seconds=0.001, max_seconds=0.002, jitter=False)


def make_failing_operation(*errors):
    """Return a function that raises each of `errors` in turn, and then returns "done"."""
    remaining_errors = list(errors)

    def run_operation():
        if remaining_errors:
            raise remaining_errors.pop(0)
        return "done"

    return run_operation


def test_delay_doubles_up_to_the_maximum():
    backoff = Backoff(initial_seconds=1, max_seconds=5, jitter=False)
    delays = [backoff.compute_delay(TransientError(), count) for count in (1, 2, 3, 4, 10_000)]
    assert delays == [1, 2, 4, 5, 5]


def test_jitter_shortens_the_delay_by_at_most_half():
    delays = {Backoff(2, 10).compute_delay(TransientError(), 2) for _ in range(50)}
    assert len(delays) > 1
    assert 2 <= min(delays) <= max(delays) <= 4


def test_retry_after_overrides_the_maximum_delay():
    error = RetryAfterError()
    error.retry_after = 120
    assert Backoff(2, 10).compute_delay(error, 1) == 120


def test_transient_errors_are_reported_and_retried():
    delays = []
    operation = make_failing_operation(*[TransientError()] * 3)
    assert call_with_retry(operation, SHORT_BACKOFF, lambda _, delay: delays.append(delay)) == "done"
    assert delays == [0.001, 0.002, 0.002]


def test_other_errors_propagate():
    with pytest.raises(UserError):
        call_with_retry(make_failing_operation(UserError()), SHORT_BACKOFF, lambda *_: None)


def test_stop_event_interrupts_the_delay():
    stop = threading.Event()
    operation = make_failing_operation(TransientError())
    with pytest.raises(RetryCancelledError):
        call_with_retry(operation, Backoff(3600, 3600), lambda *_: stop.set(), stop=stop)
