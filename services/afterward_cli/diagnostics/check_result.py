"""The result type of a diagnostic check, and the clock skew check that several servers share."""

import time
from typing import Literal, NamedTuple

from afterward.timestamps import Timestamp

_WARNING_SKEW_SECONDS, _ERROR_SKEW_SECONDS = 5, 60


class CheckResult(NamedTuple):
    """One line of the doctor's output, with the `remediation` for a warning or an error."""

    level: Literal["ok", "warning", "error"]
    """An error, printed as FAULT, stops processing or can lose or corrupt data."""
    text: str
    remediation: str = ""


def report_ok(text: str) -> CheckResult:
    return CheckResult("ok", text)


def report_warning(text: str, remediation: str) -> CheckResult:
    return CheckResult("warning", text, remediation)


def report_error(text: str, remediation: str) -> CheckResult:
    return CheckResult("error", text, remediation)


def check_clock_skew(server_time: Timestamp) -> CheckResult:
    """Compare `server_time` with this host's clock, and grade the difference."""
    skew_seconds = abs(time.time() - server_time)
    if skew_seconds < _WARNING_SKEW_SECONDS:
        return report_ok("Its clock agrees with this host's.")
    report = report_warning if skew_seconds < _ERROR_SKEW_SECONDS else report_error
    return report(f"Its clock and this host's are {skew_seconds:,.0f} s apart.", "Run NTP on both hosts.")
