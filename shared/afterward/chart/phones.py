"""The phone numbers that are valid at a given time."""

from math import inf

from afterward.chart.facts import PatientFact, Phone
from afterward.events import PHONE_SEPARATOR
from afterward.timestamps import Timestamp

_USE_LABELS = frozendict(home="home", work="work", mobile="mobile", temp="temporary")


def format_current_phones(person: PatientFact, now: Timestamp) -> str | None:
    """Join the numbers whose period contains `now`. Each of several is labelled with its use."""
    if not person.phones:
        return person.phone
    current: dict[str, Phone] = {}
    for phone in person.phones:
        if (phone.start or -inf) <= now < (phone.end or inf):
            current.setdefault(phone.number, phone)
    texts = []
    for number, phone in current.items():
        label = _USE_LABELS.get(phone.use or "") if len(current) > 1 else None
        texts.append(f"{number} ({label})" if label else number)
    return PHONE_SEPARATOR.join(texts) or None


def list_phone_changes(person: PatientFact | None, now: Timestamp) -> list[Timestamp]:
    """Return the times after `now` at which a phone number of `person` becomes valid or expires."""
    phones = person.phones if person else ()
    return [time for phone in phones for time in (phone.start, phone.end) if time is not None and time > now]
