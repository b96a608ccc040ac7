"""Generate the simulated hospital's messages in the order that its integration engine would send them."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from heapq import heappop, heappush, heapreplace
from itertools import chain
from math import floor, inf
from operator import attrgetter

from afterward.errors import UserError
from afterward.timestamps import DAY, Timestamp
from afterward_simulator.fhir_messages import build_fhir_messages
from afterward_simulator.hl7v2_messages import TimedMessage, build_hl7v2_messages
from afterward_simulator.resources import ResourceMessage, build_directory_resources
from afterward_simulator.trajectories import Trajectory, draw_trajectory

DEFAULT_UNTIL: Timestamp = datetime(2025, 1, 1, tzinfo=UTC).timestamp()
DEFAULT_DAYS = 730

_ARGUMENT_RANGES = frozendict(patients=(1, 1_000_000), seed=(0, 2**32 - 1), days=(7, 7300))
_YEAR_RANGE = (2000, 2200)


class SimulatedHospital:
    """A population of `patients` who are seen in the `days` before `until`.

    The same arguments give the same patients, and a patient's trajectory does not depend on the patient
    count. Raises `UserError` if an argument is out of range.
    """

    def __init__(self, patients: int, seed: int, until: Timestamp, days: int) -> None:
        for (name, (minimum, maximum)), value in zip(
            _ARGUMENT_RANGES.items(), (patients, seed, days), strict=True
        ):
            if not minimum <= value <= maximum:
                raise UserError(f"--{name} must be from {minimum:,} to {maximum:,}, not {value:,}.")
        earliest, latest = (datetime(year, 1, 1, tzinfo=UTC).timestamp() for year in _YEAR_RANGE)
        if not earliest <= until < latest:
            raise UserError(f"--until must lie between the years {_YEAR_RANGE[0]} and {_YEAR_RANGE[1]}.")
        self._patient_count, self._seed = patients, seed
        self.until: Timestamp = float(floor(until))
        self.since: Timestamp = self.until - days * DAY

    def iter_trajectories(self) -> Iterator[Trajectory]:
        for number in range(1, self._patient_count + 1):
            yield draw_trajectory(self._seed, number, since=self.since, until=self.until)


def iter_events(
    patients: int, seed: int, *, until: Timestamp = DEFAULT_UNTIL, days: int = DEFAULT_DAYS
) -> Iterator[tuple[Timestamp, bytes]]:
    """Return an iterator of `(sent_at, json)` for every version of every resource, in time order."""
    hospital = SimulatedHospital(patients, seed, until, days)
    messages = chain(build_directory_resources(hospital.since), iter_messages(hospital, build_fhir_messages))
    return ((message.sent, message.text.encode()) for message in messages)


def iter_hl7v2_events(
    patients: int, seed: int, *, until: Timestamp = DEFAULT_UNTIL, days: int = DEFAULT_DAYS
) -> Iterator[tuple[Timestamp, bytes]]:
    """Return an iterator of `(sent_at, message)` for the hospital of `iter_events`, as HL7 v2."""
    messages = iter_messages(SimulatedHospital(patients, seed, until, days), build_hl7v2_messages)
    return ((message.sent, message.text.encode()) for message in messages)


def iter_messages[Message: (ResourceMessage, TimedMessage)](
    hospital: SimulatedHospital, build_messages: Callable[[Trajectory, Timestamp], list[Message]]
) -> Iterator[Message]:
    """Yield all messages in time order, by merging the patients' queues in a heap.

    To bound memory, a patient's messages are built at their first encounter and released as they are sent.
    """
    queues: list[tuple[Timestamp, int, list[Message]]] = []

    def pop_messages_before(time: Timestamp) -> Iterator[Message]:
        while queues and queues[0][0] < time:
            _, order, queue = queues[0]
            yield queue.pop()
            if queue:
                heapreplace(queues, (queue[-1].sent, order, queue))
            else:
                heappop(queues)

    for order, trajectory in enumerate(sorted(hospital.iter_trajectories(), key=attrgetter("first_seen"))):
        yield from pop_messages_before(trajectory.first_seen)
        heappush(queues, (trajectory.first_seen, order, build_messages(trajectory, hospital.until)[::-1]))
    yield from pop_messages_before(inf)
