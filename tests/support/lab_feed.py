"""A simulated hospital's event stream, with faults injected into the lab results of its last days."""

import json
from functools import cache

from afterward.timestamps import DAY
from afterward_simulator.event_stream import DEFAULT_UNTIL, iter_events

NOW = DEFAULT_UNTIL
CREATININE, HAEMOGLOBIN, PLATELETS, UREA = b'"2160-0"', b'"718-7"', b'"777-3"', b'"3094-0"'


@cache
def _generate_events():
    return list(iter_events(250, 5, days=50))


def inject_changes(changes, days=4):
    """Yield `(sent_at, document)`, applying `changes[code]` to matching resources of the last `days`."""
    for sent_at, document in _generate_events():
        for code, change in changes.items():
            if sent_at > NOW - days * DAY and code in document:
                resource = json.loads(document)
                change(resource)
                document = json.dumps(resource).encode()
        yield sent_at, document


def make_unit_change(factor, unit=None):
    """Return a function that multiplies an Observation's value by `factor`, and sets its `unit` if given."""

    def change_unit(resource):
        quantity = resource["valueQuantity"]
        quantity["value"] *= factor
        if unit:
            quantity.update(unit=unit, code=unit)

    return change_unit
