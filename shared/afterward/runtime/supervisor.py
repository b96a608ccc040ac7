"""A service's worker threads, which retry transient errors, report their health and stop together."""

import threading
import time
from collections.abc import Callable

from afterward.errors import UserError
from afterward.retry import Backoff, RetryCancelledError, call_with_retry
from afterward.runtime import metrics
from afterward.runtime.logs import format_error, log

type WorkerStep = Callable[[float], object]
"""Does one unit of work. Its argument is the most seconds that it may wait for input."""

_POLL_TIMEOUT_SECONDS = 0.25
_BACKOFF = Backoff(initial_seconds=0.1, max_seconds=5, jitter=False)
_STUCK_SECONDS = 600
_STOP_TIMEOUT_SECONDS = 20


class Supervisor:
    """Runs named worker threads. An unhandled exception in one sets `stop`, which ends them all."""

    def __init__(self) -> None:
        self.stop = threading.Event()
        self._threads: list[threading.Thread] = []
        self._transient_errors: dict[str, str] = {}
        self._step_started_at: dict[str, float] = {}
        self._fatal_error: UserError | None = None

    def start_loop(self, name: str, step: WorkerStep, interval_seconds: float = 0) -> None:
        """Call `step` repeatedly in a new thread until `stop` is set, `interval_seconds` apart."""

        def run_loop(stop: threading.Event) -> None:
            while not stop.is_set():
                self.run_with_retry(name, lambda: step(_POLL_TIMEOUT_SECONDS))
                stop.wait(interval_seconds)

        self._spawn_thread(name, run_loop)

    def start_thread(self, name: str, target: Callable[[threading.Event], None]) -> None:
        """Run `target`, which has its own loop, in a new thread, restarting it after a transient error.

        It receives the stop event, and may return early if it has nothing to do.
        """
        self._spawn_thread(
            name, lambda stop: self.run_with_retry(name, lambda: target(stop), detect_stuck=False)
        )

    def run_with_retry[T](
        self, name: str, attempt: Callable[[], T], *, detect_stuck: bool = True
    ) -> T | None:
        """Return the result of `attempt`, retrying transient errors, or None if `stop` is set first.

        Failures are logged and reported under the worker `name`. With `detect_stuck`, an attempt that runs
        for over `_STUCK_SECONDS` fails the health check.
        """

        def run_attempt() -> T:
            if detect_stuck:
                self._step_started_at[name] = time.monotonic()
            else:
                self._transient_errors.pop(name, None)
            return attempt()

        def record_error(error: Exception, _delay_seconds: float) -> None:
            metrics.TRANSIENT_ERRORS.labels(name).inc()
            if self._transient_errors.get(name) != str(error):
                log.error("Retrying after a transient error", worker=name, cause=str(error))
            self._transient_errors[name] = str(error)

        try:
            result = call_with_retry(run_attempt, _BACKOFF, record_error, stop=self.stop)
        except RetryCancelledError:
            return None
        self._step_started_at.pop(name, None)
        if self._transient_errors.pop(name, None):
            log.info("Recovered from a transient error", worker=name)
        return result

    def _spawn_thread(self, name: str, target: Callable[[threading.Event], object]) -> None:
        """Run `target` in a daemon thread. If it raises, store the error and stop all workers."""

        def run_guarded() -> None:
            try:
                target(self.stop)
            except Exception as error:
                # A partly running service would look healthy and create no tasks, so stop all of it.
                self._fatal_error = UserError(f"The {name} worker stopped: {format_error(error)}")
                self.stop.set()

        thread = threading.Thread(target=run_guarded, name=name, daemon=True)
        self._threads.append(thread)
        thread.start()

    def list_retrying_workers(self) -> list[str]:
        """Return the names of the workers that are retrying after a transient error."""
        return sorted(self._transient_errors)

    def list_stuck_workers(self) -> list[str]:
        """Return the names of the workers whose current attempt has run for over `_STUCK_SECONDS`."""
        cutoff = time.monotonic() - _STUCK_SECONDS
        return sorted(
            name for name, started_at in self._step_started_at.copy().items() if started_at < cutoff
        )

    def join_workers(self) -> None:
        """Stop the workers and wait for their current steps. Raises `UserError` if one had crashed."""
        self.stop.set()
        deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
        if self._fatal_error:
            raise self._fatal_error
