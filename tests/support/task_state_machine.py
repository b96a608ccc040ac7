"""A Hypothesis state machine that applies each event to an embedded deployment and to the task oracle."""

from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from itertools import count, pairwise, permutations
from tempfile import TemporaryDirectory

from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from afterward.database.task_updates import apply_task_update
from afterward.settings import Settings
from afterward.site_config.schema import Site
from afterward_cli.wiring.embedded import EmbeddedDeployment
from tests.support import fhir_builders
from tests.support.embedded_harness import build_subject, read_tasks, send_resources
from tests.support.task_oracle import (
    COMORBIDITY_WEIGHTS,
    OracleDiagnosis,
    OraclePatient,
    OracleStay,
    TaskOracle,
)

START = datetime(2024, 3, 1, 9, tzinfo=UTC)
STEP = timedelta(hours=7, minutes=1)
"""Over the 6 hours within which two encounters are one stay, and no divisor of any window."""

CODES = st.sampled_from(list(COMORBIDITY_WEIGHTS))
DISPOSITIONS = st.sampled_from(["home", "home", "snf", "aadvice", "hosp"])
URGENCIES = st.sampled_from([True, True, True, False])


def define_candidate_rule(list_candidates, **strategies):
    """Decorate a rule whose first argument is drawn from `list_candidates(machine)`, if that is not empty.

    The clock advances by `STEP` before the rule, and the open Tasks are checked after it.
    """

    def decorate(method):
        def run_rule(self, data, **arguments):
            candidates = list_candidates(self)
            index = data.draw(st.integers(0, len(candidates) - 1), label="candidate index")
            self.advance_clock(STEP)
            method(self, candidates[index], **arguments)
            self.check_open_tasks()

        run_rule.__name__ = method.__name__
        return precondition(list_candidates)(rule(data=st.data(), **strategies)(run_rule))

    return decorate


class HospitalMachine(RuleBasedStateMachine):
    """Generates admissions, codes, merges and deaths for three patients, and compares the open Tasks."""

    open_task_check_count = 0

    def __init__(self):
        super().__init__()
        self.model, self.ids, self.pending, self.sent = TaskOracle(START), count(1), [], {}
        self.resources, self.running = ExitStack(), ExitStack()
        self.directory = self.resources.enter_context(TemporaryDirectory())
        self.resources.enter_context(self.running)
        self.start_deployment()

    def teardown(self):
        self.resources.close()

    def start_deployment(self):
        model = self.model

        class MovableSettings(Settings):
            clock = property(lambda _: lambda: model.now.timestamp())

        self.deployment = self.running.enter_context(
            EmbeddedDeployment(MovableSettings(data=self.directory, now=START), Site())
        )

    def advance_clock(self, interval):
        self.model.now += interval
        self.model.update_tasks()

    def list_actual_open_tasks(self):
        return [task for task in read_tasks(self.deployment) if task.is_open]

    def check_open_tasks(self):
        """Send the queued resources, and assert that the deployment's open Tasks equal the oracle's."""
        send_resources(self.deployment, *self.pending)
        self.pending.clear()
        self.model.update_tasks()
        actual = sorted(
            (task.patient, task.name, task.encounter, task.status) for task in self.list_actual_open_tasks()
        )
        expected = self.model.list_open_tasks()
        assert actual == expected, f"open Tasks are {actual}, expected {expected}"
        HospitalMachine.open_task_check_count += bool(actual)

    def queue_resource(self, resource):
        if self.has_meta:
            resource["meta"] = {"lastUpdated": self.model.now.isoformat(), "versionId": str(next(self.ids))}
        self.sent[resource["id"]] = resource
        self.pending.append(resource)

    def queue_record(self, record):
        """Queue the Patient for `record`. All share a birth date and record number, and differ by family
        name.
        """
        fields = {
            "name": [{"family": record.name}],
            "identifier": [fhir_builders.build_record_number(self.record_number)],
        }
        if record.died:
            fields["deceasedDateTime"] = record.died.isoformat()
        if record.replaced_by:
            fields["link"] = [
                {"type": "replaced-by", "other": build_subject(record.replaced_by.id)["subject"]}
            ]
        self.queue_resource(fhir_builders.build_patient(record.id, **fields))

    def queue_stay(self, stay, **fields):
        period = stay.start.isoformat(), stay.end and stay.end.isoformat()
        fields |= {"priority": "EM" if stay.is_urgent else "EL", "left": stay.disposition}
        self.queue_resource(
            fhir_builders.build_encounter(stay.id, *period, **fields, **build_subject(stay.record.id))
        )

    def queue_code(self, code, **fields):
        fields |= {
            "encounter": {"reference": f"Encounter/{code.stay.id}"},
            **build_subject(code.stay.record.id),
        }
        self.queue_resource(
            fhir_builders.build_condition(code.id, code.code, code.recorded.isoformat(), **fields)
        )

    def open_stay(self, record, is_urgent):
        stay = OracleStay(f"stay{next(self.ids)}", record, self.model.now, is_urgent)
        self.model.stays.append(stay)
        self.queue_stay(stay)
        return stay

    def finish_stay(self, stay, disposition):
        stay.end, stay.disposition, stay.was_discharged = self.model.now, disposition, True
        self.queue_stay(stay)

    def reopen_stay(self, stay):
        stay.end, stay.disposition, stay.is_outreach_closed = None, None, False
        self.queue_stay(stay)

    def record_code(self, stay, code):
        self.model.codes.append(OracleDiagnosis(f"code{next(self.ids)}", stay, code, self.model.now))
        self.queue_code(self.model.codes[-1])

    def list_living(self):
        return [record for record in self.model.list_survivors() if not self.model.is_dead(record)]

    def list_latest_stays(self):
        return [stay for record in self.list_living() for stay in self.model.list_stays(record)[-1:]]

    def list_open_stays(self):
        return [stay for stay in self.list_latest_stays() if not stay.end]

    def list_finished_stays(self):
        return [stay for stay in self.list_latest_stays() if stay.end]

    def list_admissible(self):
        admitted = {stay.record.get_survivor() for stay in self.list_open_stays()}
        return [record for record in self.list_living() if record not in admitted]

    def list_stays_with_task(self):
        return [stay for stay in self.model.stays if stay.task_status]

    def list_mergeable_pairs(self):
        """Return the pairs of living patients whose stays are at least `STEP` apart."""

        def has_disjoint_stays(pair):
            stays = sorted(
                (stay for record in pair for stay in self.model.list_stays(record)),
                key=lambda stay: stay.start,
            )
            return all(first.end and second.start - first.end >= STEP for first, second in pairwise(stays))

        return list(filter(has_disjoint_stays, permutations(self.list_living(), 2)))

    @initialize(
        has_meta=st.booleans(),
        record_number=st.sampled_from(["4711", "TEMP"]),
        codes=st.lists(CODES, min_size=3, max_size=3),
    )
    def register_patients(self, has_meta, record_number, codes):
        self.has_meta, self.record_number = has_meta, record_number
        for id, code in zip("abc", codes, strict=True):
            self.model.records.append(record := OraclePatient(id, f"Name{next(self.ids)}"))
            self.queue_record(record)
            self.record_code(stay := self.open_stay(record, is_urgent=True), code)
            self.model.now += timedelta(days=4)
            self.finish_stay(stay, "home")
            self.model.now += STEP
        self.check_open_tasks()

    @define_candidate_rule(list_admissible, is_urgent=URGENCIES)
    def admit_patient(self, record, is_urgent):
        self.open_stay(record, is_urgent)

    @define_candidate_rule(list_open_stays, disposition=DISPOSITIONS, days=st.sampled_from([4, 0, 2, 7]))
    def discharge_patient(self, stay, disposition, days):
        self.advance_clock(timedelta(days=days))
        self.finish_stay(stay, disposition)

    @define_candidate_rule(list_finished_stays)
    def undo_discharge(self, stay):
        self.reopen_stay(stay)

    @define_candidate_rule(list_finished_stays, disposition=DISPOSITIONS)
    def undo_discharge_and_discharge_in_one_batch(self, stay, disposition):
        self.reopen_stay(stay)
        self.advance_clock(STEP)
        self.finish_stay(stay, disposition)

    @define_candidate_rule(lambda self: [stay for stay in self.list_open_stays() if not stay.was_discharged])
    def cancel_admission(self, stay):
        for code in [code for code in self.model.codes if code.stay is stay]:
            self.remove_code(code)
        self.model.stays.remove(stay)
        self.queue_stay(stay, status="entered-in-error")

    @define_candidate_rule(list_latest_stays, code=CODES)
    def add_code(self, stay, code):
        self.record_code(stay, code)

    @define_candidate_rule(lambda self: self.model.codes[:])
    def refute_code(self, code):
        self.remove_code(code)

    def remove_code(self, code):
        self.model.codes.remove(code)
        self.queue_code(code, verificationStatus={"coding": [{"code": "refuted"}]})

    @define_candidate_rule(list_mergeable_pairs)
    def merge_patients(self, pair):
        retired, survivor = pair
        retired.replaced_by = survivor
        self.queue_record(retired)

    @define_candidate_rule(lambda self: [record for record in self.model.records if record.replaced_by])
    def unmerge_patient(self, record):
        record.replaced_by = None
        self.queue_record(record)

    @define_candidate_rule(list_living)
    def rename_patient(self, record):
        record.name = f"Name{next(self.ids)}"
        self.queue_record(record)

    @define_candidate_rule(lambda self: self.list_living() if len(self.list_living()) > 1 else [])
    def report_death(self, record):
        record.died = self.model.now
        self.queue_record(record)

    @define_candidate_rule(lambda self: [record for record in self.model.records if record.died])
    def retract_death(self, record):
        record.died = None
        self.queue_record(record)

    @define_candidate_rule(
        list_stays_with_task, status=st.sampled_from(["in-progress", "completed", "accepted", "rejected"])
    )
    def change_task_status(self, stay, status):
        self.check_open_tasks()
        if not stay.task_status:  # its horizon passed in this step
            return
        [task] = [task for task in self.list_actual_open_tasks() if task.encounter == stay.id]
        change = {"version": task.version, "by": "nurse", "now": self.model.now.timestamp(), "status": status}
        with self.deployment.database.write() as connection:
            apply_task_update(connection, self.deployment.site, task.id, **change)
        is_closed = status in ("completed", "rejected")
        stay.task_status = None if is_closed else status
        stay.is_outreach_closed = is_closed and stay.end is not None

    @define_candidate_rule(lambda self: list(self.sent.values()))
    def resend_resource(self, resource):
        self.pending.append(resource)

    @rule(days=st.sampled_from([1, 6, 24]), restart=st.booleans())
    def advance_days(self, days, restart):
        if restart:
            self.running.close()
            self.start_deployment()
        self.advance_clock(timedelta(days=days))
        self.check_open_tasks()


def run_machine(random_seed, example_count, step_count):
    """Run the state machine. On failure, report the shortest event sequence that shows the difference."""
    options = settings(
        max_examples=example_count,
        stateful_step_count=step_count,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    HospitalMachine.open_task_check_count = 0
    run_state_machine_as_test(seed(random_seed)(lambda: HospitalMachine()), settings=options)
    assert HospitalMachine.open_task_check_count >= example_count, "too few states had an open Task"
