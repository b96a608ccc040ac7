"""Metrics of parsed input, so that a feed with unmapped content does not appear healthy."""

from collections import Counter
from collections.abc import Sequence

from afterward.bus.base import FHIR_EVENTS, Batch
from afterward.chart.record_numbers import CONFLICTING, JOINED, PLACEHOLDERS
from afterward.chart.versions import FUTURE_LAST_UPDATED
from afterward.fhir.bounds import TRUNCATED
from afterward.fhir.mapping_coverage import check_diagnosis_coverage
from afterward.fhir.parse_stats import ParseStats
from afterward.hl7v2.parser import MESSAGES
from afterward.runtime import metrics
from afterward.runtime.logs import log
from afterward_features.key_processor import ProcessingResult

_CONDITION_WINDOW_SIZE = 500
_COUNTED_REASONS = {
    "future_last_updated": FUTURE_LAST_UPDATED,
    "placeholder": PLACEHOLDERS,
    "truncated": TRUNCATED,
}


class IngestMetrics:
    """Adds the parser's statistics of each batch to Prometheus metrics."""

    def __init__(self) -> None:
        self._diagnosis_window = ParseStats()
        self._has_warned = False

    def record_batch(self, batch: Batch, stats: ParseStats) -> None:
        """Update the message and unmapped-input metrics for a stored `batch`."""
        if not batch.records:
            return
        metrics.MESSAGES.labels(FHIR_EVENTS).inc(len(batch.records))
        metrics.LAST_EVENT.set(batch.records[-1].time / 1000)
        kinds = Counter(unit=stats.unknown_units.total(), implausible=stats.implausible.total())
        kinds["unused_message"] = sum(
            count for name, count in stats.skipped.items() if name.startswith(MESSAGES)
        )
        reasons = stats.dropped + stats.repaired
        kinds.update({kind: reasons[reason] for kind, reason in _COUNTED_REASONS.items()})
        for (role, _, _), count in stats.unmapped.items():
            kinds[role] += count
        for kind, count in kinds.items():
            metrics.UNMAPPED_INPUT.labels(kind).inc(count)
        self._update_diagnosis_coverage(stats.read["Condition"], kinds["diagnosis"])

    def count_record_matches(self, results: Sequence[ProcessingResult]) -> None:
        """Add the joined and conflicting duplicate Patients in `results` to the record-match metric."""
        for outcome, reason in (("joined", JOINED), ("conflicting", CONFLICTING)):
            metrics.RECORD_MATCHES.labels(outcome).inc(
                sum(result.counts.get(reason, 0) for result in results)
            )

    def _update_diagnosis_coverage(self, condition_count: int, unmapped_count: int) -> None:
        """Add a batch's Condition counts to the current window, and update the unknown-diagnoses gauge.

        Logs a warning when the gauge turns on.
        """
        window = self._diagnosis_window
        window.read["Condition"] += condition_count
        window.unmapped["diagnosis", None, None] += unmapped_count
        if condition_count and window.read["Condition"] >= _CONDITION_WINDOW_SIZE // 10:
            warning = check_diagnosis_coverage(window)
            metrics.DIAGNOSES_UNKNOWN.set(bool(warning))
            if warning and not self._has_warned:
                log.warning(warning)
            self._has_warned = bool(warning)
        if window.read["Condition"] >= _CONDITION_WINDOW_SIZE:
            self._diagnosis_window = ParseStats()
