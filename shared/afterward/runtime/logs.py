"""Logging: one JSON object per line on standard error, without patient data.

Log counts, offsets and component names. Never log an id, a person's name, a value or a third-party
exception's text.
"""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePath
from traceback import extract_tb
from typing import Any

import structlog

from afterward.errors import InvalidRecordError, TransientError, UserError

log: structlog.stdlib.BoundLogger = structlog.get_logger()


def format_error(error: BaseException) -> str:
    """Return a description of `error` that is safe to log.

    Afterward's errors give their message, and an `OSError` its file and cause. Any other gives only its type
    and stack locations, since its text may quote a record.
    """
    if isinstance(error, UserError | TransientError | InvalidRecordError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename or type(error).__name__}: {error.strerror}"
    frames = extract_tb(error.__traceback__)[-6:]
    locations = " < ".join(f"{PurePath(frame.filename).name}:{frame.lineno}" for frame in reversed(frames))
    return f"{type(error).__name__} at {locations}"


def _replace_exc_info(_logger: object, _level: str, event: Any) -> Any:
    """Replace the `exc_info` of a structlog event by an `error` field that is safe to log."""
    error = event.pop("exc_info", None)
    if isinstance(error, tuple):
        error = error[1]
    elif error is True:
        error = sys.exception()
    if error:
        event["error"] = format_error(error)
    return event


@contextmanager
def configure_json_logging(service: str) -> Iterator[None]:
    """Enable JSON logging for `service`; log an exception from the block and exit with status 1.

    No traceback is printed, because it might quote a record.
    """
    _configure_loggers(service)
    try:
        yield
    except Exception as error:
        log.error("Fatal error", error=format_error(error))
        raise SystemExit(1) from None


class _RateLimitFilter(logging.Filter):
    """Passes at most one record per second. librdkafka logs hundreds while brokers are down."""

    _last_emitted_at = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        if abs(record.created - self._last_emitted_at) < 1:
            return False
        self._last_emitted_at = record.created
        return True


def _configure_loggers(service: str) -> None:
    """Send Afterward's logs from INFO up, and libraries' from WARNING up, to standard error as JSON.

    Below WARNING, libraries log URLs that contain ids.
    """
    processors: list[Any] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", key="time"),
        lambda _logger, _level, event: event | {"service": service},
        _replace_exc_info,
    ]
    # Go through `logging`, which drops a line when the disk is full instead of raising.
    structlog.configure(
        [*processors, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=lambda *_: logging.getLogger("afterward"),
    )
    renderer = structlog.processors.JSONRenderer()
    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(renderer, foreign_pre_chain=processors))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("afterward").setLevel(logging.INFO)
    logging.getLogger("librdkafka").addFilter(_RateLimitFilter())
    # On a busy host this logger warns of every scheduling delay of 0.1 s.
    logging.getLogger("kafka.net.selector").setLevel(logging.ERROR)
    logging.captureWarnings(True)
    logging.raiseExceptions = False
