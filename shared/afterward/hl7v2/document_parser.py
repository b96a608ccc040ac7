"""Parsing a document of either format, FHIR or HL7 v2, into facts."""

from collections.abc import Sequence
from typing import override

from afterward.chart.facts import Fact
from afterward.errors import InvalidRecordError
from afterward.fhir.bundles import Rejection
from afterward.fhir.parser import FhirParser
from afterward.hl7v2.parser import Hl7v2Parser
from afterward.hl7v2.splitting import is_hl7v2, split_messages
from afterward.site_config.schema import Site


class DocumentParser(FhirParser):
    """A `FhirParser` that also reads HL7 v2 messages and batches, with the same terminology and `stats`."""

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._hl7v2_parser = Hl7v2Parser(self._context, self._observations)

    @override
    def parse(self, document: bytes, is_backfill: bool = False) -> Sequence[Fact | Rejection]:
        if document[:1] == b"{" or not is_hl7v2(document):
            return FhirParser.parse(self, document, is_backfill)
        messages = split_messages(document)
        results: list[Fact | Rejection] = []
        for entry, message in enumerate(messages, 1):
            try:
                results += self._hl7v2_parser.parse(message, is_backfill)
            except InvalidRecordError as error:
                results.append(Rejection(str(error), message, entry if len(messages) > 1 else None))
        return results
