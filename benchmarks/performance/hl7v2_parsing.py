"""Benchmark of reading an `.hl7` file into facts, against python-hl7's parse of the same messages."""

import time

import hl7

from afterward.batch.export_files import iter_documents
from afterward.fhir.bundles import Rejection
from afterward.hl7v2.document_parser import DocumentParser
from afterward.site_config.schema import Site
from benchmarks.performance import inputs
from benchmarks.performance.resource_usage import ResourceUsage, format_result_row, format_target_status

_PATIENT_COUNT = 300
"""About 15,000 messages."""
_RUN_COUNT = 3
_TARGET_RATIO = 4


def compare_with_python_hl7(bench):
    """Yield a result row for each parser, from its median run. The runs alternate, to share any noise."""
    directory = inputs.write_hl7v2_feed(bench.scale_count(_PATIENT_COUNT))
    texts = [message.decode() for _, _, message in iter_documents([directory])]

    def parse_with_python_hl7():
        for text in texts:
            hl7.parse(text)

    def parse_into_facts():
        parser = DocumentParser(Site())
        for _, _, message in iter_documents([directory]):
            facts = parser.parse(message)
            assert facts and not isinstance(facts[0], Rejection)

    runs = [
        (_measure_call(parse_with_python_hl7), _measure_call(parse_into_facts)) for _ in range(_RUN_COUNT)
    ]
    baseline_usage, usage = (
        sorted(usages, key=lambda usage: usage.cpu_seconds)[_RUN_COUNT // 2]
        for usages in zip(*runs, strict=True)
    )
    ratio = baseline_usage.cpu_seconds / usage.cpu_seconds
    note = f"{ratio:.1f}× python-hl7 {format_target_status(ratio >= _TARGET_RATIO, f'{_TARGET_RATIO}×')}"
    yield format_result_row("HL7 v2", "python-hl7, parsing only", len(texts), baseline_usage)
    yield format_result_row("HL7 v2", "**Afterward**, file to facts", len(texts), usage, note)


def _measure_call(function):
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    function()
    return ResourceUsage(time.perf_counter() - wall_start, time.process_time() - cpu_start)
