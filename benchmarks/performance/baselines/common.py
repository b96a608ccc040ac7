"""The per-event work of every baseline: decoding five fields with msgspec.

Unlike Afterward, a baseline validates no code, unit or status, and keeps no index, version or timer.
"""

import sys

from msgspec import Struct, json


class Coding(Struct, gc=False):
    code: str


class Concept(Struct, gc=False):
    coding: list[Coding]


class Reference(Struct, gc=False):
    reference: str


class Quantity(Struct, gc=False):
    value: float


class Observation(Struct, gc=False, rename="camel"):
    id: str
    subject: Reference
    code: Concept
    effective_date_time: str
    value_quantity: Quantity


FIELDS = ["patient", "id", "code", "time", "value"]
_decode = json.Decoder(Observation).decode


def decode_result(document):
    """Return the `FIELDS` of the Observation JSON `document` as a tuple."""
    observation = _decode(document)
    return (
        observation.subject.reference,
        observation.id,
        observation.code.coding[0].code,
        observation.effective_date_time,
        observation.value_quantity.value,
    )


def print_message(message):
    """Print `message`, as JSON unless it is a string, to the real stdout: Faust redirects `sys.stdout`."""
    print(
        message if isinstance(message, str) else json.encode(message).decode(),
        file=sys.__stdout__,
        flush=True,
    )
