"""Plans how the stored offsets must change to agree with the bus. It does no I/O."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from afterward.bus.base import CAUSE_HEADER, Batch, PartitionOffsets, compute_lag
from afterward.database.offsets import InputState
from afterward.policy.entities import Task
from afterward.timestamps import DAY, HOUR, Timestamp

_UPGRADE_SECONDS = HOUR
"""During a rolling upgrade, older replicas commit group offsets that they do not store in the database."""
_REFRESH_SECONDS = DAY
"""How long after a rewind a refreshed snapshot is attributed to it."""


class Progress(Struct, frozen=True):
    """A lower bound on the database's progress. Read it before the database, so that it cannot be ahead."""

    topic_id: str
    checkpoint: int
    committed: PartitionOffsets
    observed: PartitionOffsets
    """The database's offsets in this topic when this process last read them."""


class Recovery(Struct, frozen=True):
    state: InputState
    is_rewound: bool
    """Whether the database has reverted to an older state."""
    needs_refresh: bool
    """Whether the topic no longer has all the events that the database lacks."""


def plan_recovery(
    stored: InputState,
    progress: Progress,
    starts: PartitionOffsets,
    ends: PartitionOffsets,
    now: Timestamp,
    *,
    is_legacy: bool,
) -> Recovery:
    """Return the input state to store, and whether the database reverted or needs a refresh.

    `starts` and `ends` are the topic's offset range, and `ends` must be read after `stored`. `is_legacy`
    means that the database has data but no offsets, because an older release wrote it.
    """
    state = stored
    is_recreated = stored.topic_id not in ("", progress.topic_id)
    if is_legacy:
        state = replace(state, offsets=progress.committed, upgraded_at=now)
    elif is_recreated:
        state = replace(state, offsets={}, replay_ends={})

    is_upgrading = state.upgraded_at is not None and now < state.upgraded_at + _UPGRADE_SECONDS
    sources = [progress.observed] if is_upgrading or is_recreated else [progress.observed, progress.committed]
    # An offset past the end shows that the topic was truncated, not that the database reverted.
    reached = {}
    for partition, end in ends.items():
        reported = (source.get(partition, 0) for source in sources)
        reached[partition] = max((offset for offset in reported if offset <= end), default=0)
    applied = {
        partition: max(state.offsets.get(partition, 0), state.replay_ends.get(partition, 0))
        for partition in ends
    }
    is_rewound = progress.checkpoint > stored.checkpoint or compute_lag(applied, reached) > 0

    offsets = {partition: state.offsets.get(partition, 0) for partition in ends}
    out_of_range = {
        partition: starts.get(partition, 0)
        for partition in ends
        if not starts.get(partition, 0) <= offsets[partition] <= ends[partition]
    }
    needs_refresh = bool(out_of_range) or (is_legacy and is_rewound)
    replay_ends = {
        partition: min(state.replay_ends.get(partition, 0), end) for partition, end in ends.items()
    }
    if is_rewound:
        is_replayable = not (needs_refresh or is_recreated or is_legacy)
        replay_ends = {
            partition: max(replay_ends[partition], reached[partition]) if is_replayable else ends[partition]
            for partition in ends
        }
        state = state if is_replayable else replace(state, rewound_at=now)
    if is_rewound or not stored.topic_id:
        state = replace(state, checkpoint=max(stored.checkpoint, progress.checkpoint) + 1)
    state = replace(
        state, topic_id=progress.topic_id, offsets=offsets | out_of_range, replay_ends=replay_ends
    )
    return Recovery(state, is_rewound, needs_refresh)


def select_recovered_tasks(
    state: InputState, batches: Sequence[Batch], changed_tasks: Sequence[Task], now: Timestamp
) -> list[Task]:
    """Return the open `changed_tasks` that `batches` may have created before, in a state that the database
    lost.
    """
    rewound_at = state.rewound_at
    if rewound_at is not None and now > rewound_at + _REFRESH_SECONDS:
        rewound_at = None
    replayed_keys, refreshed_keys = set(), set()
    for batch in batches:
        replay_end = state.replay_ends.get(batch.partition, 0)
        for record in batch.records:
            if record.offset < replay_end:
                replayed_keys.add(record.key)
            elif rewound_at is not None and not record.get_header(CAUSE_HEADER):  # a refresh has no cause
                refreshed_keys.add(record.key)

    def is_recovered(task: Task) -> bool:
        key = task.patient.encode()
        return key in replayed_keys or (key in refreshed_keys and task.step_started <= (rewound_at or 0))

    return [
        task for task in changed_tasks if task.is_open and task.business_status is None and is_recovered(task)
    ]
