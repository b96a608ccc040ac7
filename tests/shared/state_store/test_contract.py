"""The `StateStore` contract, run against SQLite and Redis."""

import pytest

from afterward.chart.facts import (
    EncounterFact,
    MedicationFact,
    ObservationFact,
    PatientFact,
    Tombstone,
    TreatmentFact,
)
from afterward.errors import TransientError
from afterward.state_store.base import (
    NO_OPEN_PREDICTION,
    FactDeletion,
    KeyUpdate,
    OffsetRange,
    get_timer_cause,
)
from afterward.state_store.linked_facts import load_linked_facts
from afterward.state_store.write_batch import WriteBatchBuilder, decode_arrival_time

NOW, RETENTION_DUE_AT = 1_700_000_000.0, 1_800_000_000.0
ANNA, BORIS = "Patient/anna", "Patient/boris"


def build_encounter_fact(key=ANNA, name="1", version=1):
    return EncounterFact(f"Encounter/{name}", key, None, version, 0.0)


def build_observation_fact(name, effective, key=ANNA, value=140.0):
    return ObservationFact(
        f"Observation/{name}", key, None, None, 0.0, (("sodium", value),), effective, effective
    )


def append_facts(store, *facts, record_time=1000, offset_range=None):
    write_batch_builder, start = WriteBatchBuilder(), store.get_offsets().get(0, 0)
    for fact in facts:
        write_batch_builder.add(fact, record_time, start)
    return store.append(
        write_batch_builder.key_writes, offset_range or OffsetRange(0, start, start + 1), RETENTION_DUE_AT
    )


def claim_due_keys(store, now=NOW):
    return set(store.claim(now, {}, 100).timers)


def commit_due_keys(store, next_due_at=None, latest_prediction_time=NO_OPEN_PREDICTION):
    claim = store.claim(NOW, {}, 100)
    store.commit_claim(
        claim,
        [
            KeyUpdate(linked_facts.keys, next_due_at, latest_prediction_time)
            for linked_facts in load_linked_facts(store, claim.timers)
        ],
    )


def load_facts(store, key):
    (linked_facts,) = load_linked_facts(store, [key])
    return [stored.fact for stored in linked_facts.list_stored_facts()]


def test_append_at_wrong_offset_changes_nothing(store):
    assert append_facts(store, build_encounter_fact(), offset_range=OffsetRange(2, 0, 7))
    assert not append_facts(store, build_encounter_fact(BORIS, "2"), offset_range=OffsetRange(2, 0, 9))
    assert not append_facts(store, build_encounter_fact(BORIS, "2"), offset_range=OffsetRange(1, 4, 9))
    assert (store.get_offsets(), load_facts(store, BORIS), claim_due_keys(store)) == ({2: 7}, [], {ANNA})


def test_a_resend_keeps_its_first_and_last_arrival(store):
    first, second = (
        build_observation_fact("1", NOW, value=130.0),
        build_observation_fact("1", NOW, value=131.0),
    )
    append_facts(store, first, record_time=300)
    append_facts(store, second, record_time=200)
    assert [fact.values for fact in load_facts(store, ANNA)] == [second.values, first.values]
    append_facts(store, first, record_time=100)  # another partition had it first
    assert [fact.values for fact in load_facts(store, ANNA)] == [first.values, second.values, first.values]
    commit_due_keys(store, latest_prediction_time=NOW)
    append_facts(store, first, record_time=250)
    assert not claim_due_keys(store)
    append_facts(store, second, record_time=400)
    assert [fact.values[0][1] for fact in load_facts(store, ANNA)] == [130, 131, 130, 131]
    assert claim_due_keys(store) == {ANNA}


def test_live_arrival_is_kept_as_last_despite_later_backfill(store):
    fact = build_observation_fact("1", NOW)
    for record_time, is_backfill in [(100, True), (200, False), (300, True)]:
        write_batch_builder = WriteBatchBuilder()
        write_batch_builder.add(fact, record_time, 0, is_backfill)
        store.append(write_batch_builder.key_writes, None, RETENTION_DUE_AT)
    (linked_facts,) = load_linked_facts(store, [ANNA])
    arrivals = [
        (decode_arrival_time(stored.arrival), stored.fact.arrival < 0)
        for stored in linked_facts.list_stored_facts()
    ]
    assert arrivals == [(0.1, True), (0.2, False)]


def test_facts_of_one_millisecond_keep_their_order(store):
    append_facts(
        store, *(build_observation_fact("1", NOW, value=float(value)) for value in range(300, 0, -1))
    )
    append_facts(store, build_observation_fact("1", NOW, value=0.0))
    assert [fact.values[0][1] for fact in load_facts(store, ANNA)] == list(range(300, -1, -1))


def test_nothing_is_claimed_until_the_offsets_are_reached(store):
    append_facts(store, build_encounter_fact(), record_time=1_650_000_000_500)
    assert store.claim(NOW, {0: 2}, 10) is None
    assert store.claim(NOW, {0: 1, 1: 1}, 10) is None
    assert get_timer_cause(store.claim(NOW, {0: 1, 1: 0}, 10).timers[ANNA]) == 1_650_000_000.5


def test_uncommitted_claim_is_reissued_with_higher_revision(store):
    append_facts(store, build_encounter_fact())
    first, second = store.claim(NOW, {}, 10), store.claim(NOW - 5, {}, 10)
    assert list(first.timers) == list(second.timers) == [ANNA]
    assert (second.revision > first.revision, second.now, store.count_pending_keys(NOW)) == (True, NOW, 1)


def test_a_timer_fires_at_its_time(store):
    append_facts(store, build_encounter_fact())
    commit_due_keys(store, next_due_at=NOW + 60)
    assert (
        claim_due_keys(store, NOW + 59),
        store.count_pending_keys(NOW),
        claim_due_keys(store, NOW + 60),
    ) == (set(), 0, {ANNA})


def test_key_stays_due_if_modified_after_claim(store):
    append_facts(store, build_encounter_fact())
    commit_due_keys(store, next_due_at=NOW)
    claim = store.claim(NOW, {}, 10)
    append_facts(store, build_observation_fact("1", NOW - 1))
    store.commit_claim(claim, [KeyUpdate([ANNA], None, latest_prediction_time=NOW)])
    assert claim_due_keys(store) == {ANNA}


def test_result_schedules_patient_only_if_it_can_change_open_row(store):
    append_facts(store, build_encounter_fact(), build_encounter_fact(BORIS, "2"))
    claim = store.claim(NOW, {}, 10)
    store.commit_claim(
        claim, [KeyUpdate([ANNA], None, latest_prediction_time=NOW - 100), KeyUpdate([BORIS], None)]
    )
    append_facts(
        store,
        build_observation_fact("after", NOW - 99),
        build_observation_fact("nothing-open", NOW - 500, BORIS),
    )
    assert not claim_due_keys(store)
    append_facts(store, build_observation_fact("late", NOW - 100))
    assert claim_due_keys(store) == {ANNA}
    commit_due_keys(store, latest_prediction_time=NOW - 100)
    append_facts(store, build_observation_fact("late", NOW))  # its time is corrected, out of the row
    assert claim_due_keys(store) == {ANNA}
    assert claim_due_keys(store, RETENTION_DUE_AT) == {ANNA, BORIS}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("key", [BORIS, "Encounter/1"])
def test_versions_of_resource_link_their_keys_in_either_order(store, key, order):
    second_version = (
        build_encounter_fact(BORIS, version=2) if key == BORIS else Tombstone(key, key, None, None, 0.0, True)
    )
    for fact in [build_encounter_fact(), second_version][::order]:
        commit_due_keys(store)
        append_facts(store, fact)
    (linked_facts,) = load_linked_facts(store, claim_due_keys(store))
    assert set(linked_facts.keys) == {ANNA, key}
    assert len(load_facts(store, ANNA)) == len(load_facts(store, key)) == 2


def test_medication_or_placeholder_identifier_does_not_link_patients(store):
    for key in (ANNA, BORIS):
        append_facts(store, PatientFact(key, key, None, None, 0.0, identifiers=("identifier/0000",)))
        append_facts(
            store, TreatmentFact(f"MedicationRequest/{key}", key, None, None, 0.0, medication="Medication/1")
        )
    commit_due_keys(store)
    append_facts(store, MedicationFact("Medication/1", "Medication/1", None, None, 0.0))
    linked_fact_sets = load_linked_facts(store, claim_due_keys(store))
    assert sorted(linked_facts.keys for linked_facts in linked_fact_sets) == [[ANNA], [BORIS]]
    assert [type(fact) for fact in load_facts(store, ANNA)] == [PatientFact, TreatmentFact, MedicationFact]


def test_deleting_all_facts_removes_keys_and_links(store):
    append_facts(
        store, build_encounter_fact(), Tombstone("Encounter/1", "Encounter/1", None, None, 0.0, True)
    )
    claim = store.claim(NOW, {}, 10)
    (linked_facts,) = load_linked_facts(store, claim.timers)
    deletions = [
        FactDeletion(stored.fact.key, stored.fact.resource, stored.serialized_fact)
        for stored in linked_facts.list_stored_facts()
    ]
    store.commit_claim(
        claim, [KeyUpdate(linked_facts.keys, None, deletions=deletions, unlinks=["Encounter/1"])]
    )
    assert not [key for page in store.iter_key_pages() for key in page]
    append_facts(store, build_encounter_fact(BORIS))
    assert load_linked_facts(store, [BORIS])[0].keys == [BORIS]


def test_rebuild_blocks_consumers_and_keeps_only_checkpoints(store):
    append_facts(store, build_encounter_fact())
    previous_revision = store.claim(NOW, {}, 10).revision
    store.set_checkpoint("épic", "2025")
    store.begin_rebuild()
    with pytest.raises(TransientError, match="being rebuilt"):
        store.get_offsets()
    write_batch_builder = WriteBatchBuilder()
    write_batch_builder.add(build_encounter_fact(BORIS), 0, 0)
    assert store.append(write_batch_builder.key_writes, None, RETENTION_DUE_AT)
    store.end_rebuild({0: 5})
    assert (store.get_offsets(), load_facts(store, ANNA), claim_due_keys(store)) == ({0: 5}, [], {BORIS})
    assert (store.get_checkpoint("épic"), store.get_checkpoint("other")) == ("2025", None)
    assert store.claim(NOW, {}, 10).revision > previous_revision


def test_replacing_the_topic_id_drops_offsets_and_fences_stale_batches(store):
    assert append_facts(store, build_encounter_fact(), offset_range=OffsetRange(0, 0, 5))
    assert store.replace_topic_id("", "first")
    assert store.get_offsets() == {0: 5}  # an upgraded store adopts the id
    assert not store.replace_topic_id("", "second")
    assert store.replace_topic_id("first", "second")
    assert not append_facts(
        store, build_encounter_fact(BORIS, "2"), offset_range=OffsetRange(0, 0, 9, "first")
    )
    assert (store.get_offsets(), len(load_facts(store, ANNA)), load_facts(store, BORIS)) == ({}, 1, [])
    assert append_facts(store, build_encounter_fact(BORIS, "2"), offset_range=OffsetRange(0, 0, 2, "second"))
