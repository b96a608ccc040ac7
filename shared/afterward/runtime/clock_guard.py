"""A clock that halts its caller unless a second source of time agrees with it.

Closing a Task and deleting a fact cannot be undone, so neither may follow from the wall clock alone. It is
compared with a server's clock, with this process's monotonic clock and, after a restart, with a checkpoint.
"""

import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct, json

from afterward.bus.base import Message, Producer
from afterward.errors import TransientError
from afterward.settings import Settings
from afterward.state_store.base import CheckpointStore
from afterward.timestamps import DAY, HOUR, Clock, Timestamp, to_iso

MAX_SKEW_SECONDS = 300.0
"""The largest accepted difference, in seconds, between this host's clock and a server's."""
MAX_JUMP_SECONDS = HOUR
"""The largest accepted step of the wall clock, in seconds, while a process runs."""
MAX_DOWNTIME_SECONDS = 3 * DAY
"""The most seconds between the checkpoint and a new process's clock that need no confirmation."""
MAX_CHECKPOINT_AGE_SECONDS = 3 * MAX_SKEW_SECONDS
"""An older checkpoint means that no feature service is running. Two hosts may differ by twice the skew."""

_CHECKPOINT_KEY = "clock-checkpoint"
_CHECKPOINT_INTERVAL_SECONDS = 5
_PIN_LEASE_SECONDS = 3 * _CHECKPOINT_INTERVAL_SECONDS
_TRANSIENT_ERROR_BACKOFF_SECONDS = 60
_REMEDIATION = "Correct it; if it is right, run `afterward confirm-clock TIME`."


class ClockError(TransientError):
    """The clock cannot be trusted. Work resumes once it is corrected or confirmed."""


class ServerClock(NamedTuple):
    """A server's display name, and a function that reads its clock."""

    name: str
    read: Clock


class _Checkpoint(Struct):
    time: Timestamp
    lease_end: Timestamp | None = None
    """Set only by a pinned clock: the server time after which other processes ignore this checkpoint."""


def confirm_time(checkpoints: CheckpointStore, now: Timestamp) -> None:
    """Store `now` as the verified time on an operator's authority, so that halted guards accept it."""
    checkpoints.set_checkpoint(_CHECKPOINT_KEY, json.encode(_Checkpoint(now)).decode())


class ClockGuard:
    """A thread-safe `Clock` that verifies each reading.

    Raises `ClockError` if the clock is wrong, or another `TransientError` if it cannot be compared.
    """

    def __init__(
        self, settings: Settings, checkpoints: CheckpointStore | None, server: ServerClock | None
    ) -> None:
        self._clock, self._is_pinned = settings.clock, settings.now is not None
        self._checkpoints, self._server = checkpoints, server
        self._lock = threading.Lock()
        self._boot_time: Timestamp | None = None
        """The wall clock minus the monotonic clock at the last verification."""
        self._next_checkpoint = 0.0
        self._skew_error: ClockError | None = None

    def __call__(self) -> Timestamp:
        """Return the current time after verifying it, and periodically store it as the checkpoint."""
        server_time = self._read_server_time()
        now, uptime = self._clock(), _read_uptime()
        with self._lock:
            has_jumped = self._has_jumped(now, uptime)
            if has_jumped or self._boot_time is None or uptime >= self._next_checkpoint:
                if has_jumped or self._boot_time is None or self._is_pinned:
                    self._compare_checkpoint(now, server_time, has_jumped=has_jumped)
                if self._checkpoints:
                    lease_end = (server_time or 0) + _PIN_LEASE_SECONDS if self._is_pinned else None
                    self._checkpoints.set_checkpoint(
                        _CHECKPOINT_KEY, json.encode(_Checkpoint(now, lease_end)).decode()
                    )
                self._boot_time, self._next_checkpoint = now - uptime, uptime + _CHECKPOINT_INTERVAL_SECONDS
        return now

    def require_no_known_error(self) -> None:
        """Raise `ClockError` if the last comparison showed skew, or if the clock has jumped.

        Does no I/O, so it ignores an unconfirmed downtime and an unreachable server.
        """
        if error := self._skew_error:
            raise ClockError(str(error))
        if self._has_jumped(self._clock(), _read_uptime()):
            raise ClockError("Halted: this host's clock has jumped.")

    def _has_jumped(self, now: Timestamp, uptime: float) -> bool:
        """Return whether the wall clock has moved by over `MAX_JUMP_SECONDS` against the monotonic clock."""
        if self._is_pinned or self._boot_time is None:
            return False
        return abs(now - uptime - self._boot_time) > MAX_JUMP_SECONDS

    def _read_server_time(self) -> Timestamp | None:
        """Return the server's time, or None without a server.

        Raises `ClockError` if an unpinned clock differs from it by more than `MAX_SKEW_SECONDS`.
        """
        if self._server is None:
            return None
        before, server_time, after = self._clock(), self._server.read(), self._clock()
        # Bracketing the read keeps a slow response or a suspended process from counting as skew.
        if not self._is_pinned and not before - MAX_SKEW_SECONDS <= server_time <= after + MAX_SKEW_SECONDS:
            difference = _format_difference(after - server_time)
            self._skew_error = ClockError(
                f"Halted: this host's clock is {difference} {self._server.name}'s. Correct the wrong one."
            )
            raise self._skew_error
        self._skew_error = None
        return server_time

    def _compare_checkpoint(self, now: Timestamp, server_time: Timestamp | None, *, has_jumped: bool) -> None:
        """Raise `ClockError` if `now` is too far from the last verified time, or a jump cannot be checked."""
        if self._checkpoints is None:
            if has_jumped:
                raise ClockError("Halted: this host's clock has jumped. Correct it; if it is right, restart.")
            return
        if not (stored := self._checkpoints.get_checkpoint(_CHECKPOINT_KEY)):
            if has_jumped:
                raise ClockError(f"Halted: this host's clock has jumped. {_REMEDIATION}")
            return
        checkpoint = json.decode(stored, type=_Checkpoint)
        if checkpoint.lease_end is not None and (server_time is None or server_time > checkpoint.lease_end):
            return
        if abs(now - checkpoint.time) > (MAX_JUMP_SECONDS if has_jumped else MAX_DOWNTIME_SECONDS):
            raise ClockError(
                f"Halted: this host's clock is {_format_difference(now - checkpoint.time)} the last "
                f"verified time, {to_iso(int(checkpoint.time))}. {_REMEDIATION}"
            )


class StallMonitor:
    """Reads the clock checkpoint as the feature services' heartbeat. Thread-safe."""

    def __init__(self, checkpoints: CheckpointStore) -> None:
        self._checkpoints = checkpoints
        self._checkpoint: _Checkpoint | None = None
        self._next_read = 0.0

    def get_stall_time(self, now: Timestamp) -> Timestamp | None:
        """Return the last verified time if the feature services have stalled, otherwise None.

        They have stalled if that time is not pinned and is over `MAX_CHECKPOINT_AGE_SECONDS` from `now`.
        """
        if time.monotonic() >= self._next_read:
            try:
                if stored := self._checkpoints.get_checkpoint(_CHECKPOINT_KEY):
                    self._checkpoint = json.decode(stored, type=_Checkpoint)
                self._next_read = time.monotonic() + _CHECKPOINT_INTERVAL_SECONDS
            except TransientError:
                self._next_read = time.monotonic() + _TRANSIENT_ERROR_BACKOFF_SECONDS
        checkpoint = self._checkpoint
        if checkpoint is None or checkpoint.lease_end is not None:
            return None
        return checkpoint.time if abs(now - checkpoint.time) > MAX_CHECKPOINT_AGE_SECONDS else None


class GuardedPublisher:
    """A `Producer` that raises while the clock is known to be wrong, as record times order versions."""

    def __init__(self, publisher: Producer, guard: ClockGuard) -> None:
        self._publisher, self._guard = publisher, guard

    def publish(self, topic: str, messages: Sequence[Message]) -> None:
        self._guard.require_no_known_error()
        self._publisher.publish(topic, messages)


def _read_uptime() -> float:
    """Return monotonic seconds that include system suspend, so that a laptop's sleep is not a jump."""
    for name in ("CLOCK_BOOTTIME", "CLOCK_MONOTONIC"):
        if hasattr(time, name):
            return time.clock_gettime(getattr(time, name))
    return time.monotonic()


def _format_difference(seconds: float) -> str:
    """Format a signed clock difference, such as "3.1 days ahead of" or "60 minutes behind"."""
    magnitude = (
        f"{abs(seconds) / DAY:.1f} days" if abs(seconds) >= DAY else f"{abs(seconds) / 60:.0f} minutes"
    )
    return f"{magnitude} {'ahead of' if seconds > 0 else 'behind'}"
