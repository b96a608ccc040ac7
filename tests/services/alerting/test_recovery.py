"""Reconciliation of the database's offsets with the bus."""

import pytest
from sqlalchemy import delete

from afterward.bus.base import RISK_EVENTS, Batch
from afterward.database.lost_work import LOST_WORK
from afterward.database.offsets import (
    InputState,
    StaleBatchError,
    advance_offsets,
    input_offsets,
    input_state,
    read_input_state,
    write_input_state,
)
from afterward.timestamps import DAY
from afterward_alerting.recovery import Progress, plan_recovery
from tests.support.embedded_harness import build_high_risk_discharge, open_embedded, read_tasks

STORED = InputState(topic_id="a", offsets={0: 10}, replay_ends={0: 0}, checkpoint=3)


@pytest.mark.parametrize(
    ("progress", "start", "end", "expected"),
    [
        pytest.param(Progress("a", 3, {0: 10}, {0: 10}), 0, 20, (10, 0, False, False), id="in step"),
        pytest.param(
            Progress("a", 2, {0: 5}, {}), 0, 20, (10, 0, False, False), id="crash before the commit"
        ),
        pytest.param(Progress("a", 3, {0: 15}, {}), 0, 20, (10, 15, True, False), id="restored"),
        pytest.param(Progress("a", 3, {}, {0: 15}), 0, 20, (10, 15, True, False), id="failed over"),
        pytest.param(Progress("a", 4, {0: 10}, {}), 0, 20, (10, 10, True, False), id="lost staff writes"),
        pytest.param(
            Progress("a", 3, {0: 15}, {}), 12, 20, (12, 20, True, True), id="restored past retention"
        ),
        pytest.param(
            Progress("a", 3, {0: 10}, {}), 12, 20, (12, 0, False, True), id="stopped past retention"
        ),
        pytest.param(Progress("a", 3, {0: 10}, {0: 10}), 0, 4, (0, 0, False, True), id="truncated topic"),
        pytest.param(Progress("b", 3, {0: 10}, {}), 0, 20, (0, 0, False, False), id="recreated topic"),
    ],
)
def test_a_recovery_is_planned_once(progress, start, end, expected):
    recovery = plan_recovery(STORED, progress, {0: start}, {0: end}, 0, is_legacy=False)
    state = recovery.state
    assert (state.offsets[0], state.replay_ends[0], recovery.is_rewound, recovery.needs_refresh) == expected
    if progress.topic_id == STORED.topic_id:
        repeated = plan_recovery(state, progress, {0: start}, {0: end}, 1, is_legacy=False)
        assert (repeated.state, repeated.is_rewound, repeated.needs_refresh) == (state, False, False)


def test_commits_of_older_replicas_are_no_rewind_during_an_upgrade():
    state = plan_recovery(
        InputState(), Progress("a", 0, {0: 10}, {}), {0: 0}, {0: 20}, 0, is_legacy=True
    ).state
    assert (state.offsets, state.rewound_at) == ({0: 10}, None)
    progress = Progress("a", state.checkpoint, {0: 15}, {})
    recoveries = [plan_recovery(state, progress, {0: 0}, {0: 20}, now, is_legacy=False) for now in (60, DAY)]
    assert [recovery.is_rewound for recovery in recoveries] == [False, True]


@pytest.mark.parametrize(("topic_id", "start"), [("b", 10), ("a", 9), ("a", 11)])
def test_a_stale_batch_moves_no_offset(database, topic_id, start):
    with database.write() as connection:
        write_input_state(connection, STORED)
    with pytest.raises(StaleBatchError), database.write() as connection:
        advance_offsets(connection, topic_id, [Batch(RISK_EVENTS, 0, start, 20, [])])
    with database.write() as connection:
        assert read_input_state(connection, lock=True) == STORED
        advance_offsets(connection, "a", [Batch(RISK_EVENTS, 0, 10, 20, [])])
        assert read_input_state(connection).offsets == {0: 20}


@pytest.mark.parametrize(("checkpoint", "expected"), [(0, None), (1, LOST_WORK)])
def test_a_database_without_offsets_is_an_upgrade_unless_the_bus_has_a_checkpoint(
    tmp_path, checkpoint, expected
):
    with open_embedded(tmp_path, *build_high_risk_discharge()) as deployment:
        deployment.bus.set_checkpoint(checkpoint)
        with deployment.database.write() as connection:
            for table in (input_state, input_offsets):
                connection.execute(delete(table))
    with open_embedded(tmp_path) as deployment:
        assert [task.business_status for task in read_tasks(deployment)] == [expected]
