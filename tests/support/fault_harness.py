"""An installation that receives successive batches of new patients, with a fault injected during each."""

import itertools
import os
import shutil
from collections import Counter

import pytest
from sqlalchemy import select

from afterward.database import tables
from afterward.database.repository import read_records
from afterward.database.task_updates import apply_task_update
from afterward.policy.entities import Task
from tests.support.processes import Installation
from tests.support.simulated_feed import (
    NOW,
    build_next_version,
    collect_identifiers,
    find_patient_document,
    replay_documents,
    simulate_documents,
)

long_form = pytest.mark.skipif(os.environ.get("FAULTS") == "short", reason="not in the short form")

LAB_VALUE = "137.4242"
"""Put in records that are dead-lettered, which are the most likely to be quoted in a log."""
POISON = b'{"resourceType":"Observation","id":"x","valueQuantity":{"value":%s},"code":7}' % LAB_VALUE.encode()

_seeds = itertools.count(100)


def build_fault_command(fault):
    """Return the module and argument that start a service with `fault` injected."""
    return ("tests.support.fault_injector", fault)


class FaultHarness(Installation):
    """An installation that tracks the final state that `afterward replay` gives for its input."""

    def __init__(self, directory, models, **settings):
        shutil.copytree(models, directory / "models")
        super().__init__(directory, models=directory / "models", **settings)
        self.original_models, self.feed = models, []
        self.expected = {"RiskAssessment": [], "Task": [], "Flag": []}
        self.verified_tasks, self.closed_tasks = {}, []

    def generate_batch(self):
        """Return the documents of 20 new patients, and add their replay results to `expected`.

        It also updates each patient whose task was closed, so that a wrongly reopened task is noticed.
        """
        for seed in _seeds:
            documents = simulate_documents(20, seed, days=40)
            replay_state = replay_documents(
                documents, self.directory / f"replay-{seed}", self.original_models
            )
            if sum(count == 1 for count in Counter(task[0] for task in replay_state["Task"]).values()) >= 3:
                break
        for kind, entries in replay_state.items():
            self.expected[kind] = sorted(self.expected[kind] + entries)
        documents += [
            build_next_version(self.find_patient_record(task.patient), active=True)
            for task in self.closed_tasks
        ]
        self.feed += documents
        return documents

    def find_patient_record(self, patient):
        return find_patient_document(reversed(self.feed), patient)

    def list_tasks(self):
        with self.deployment.database.read() as connection:
            return read_records(connection, Task, select(tables.tasks).order_by(tables.tasks.c.id))

    def assert_consistent(self):
        """Assert that no task is lost, duplicated or reopened. Then close one, for later faults to hit."""
        assert self.wait_until_idle() == self.expected
        tasks = self.list_tasks()
        # Patients of earlier batches have had no clinical events, so even a transient second alert is wrong.
        earlier_patients = {task.patient for task in self.verified_tasks.values()}
        assert {task.id: task for task in tasks if task.patient in earlier_patients} == self.verified_tasks
        open_tasks = [task for task in tasks if task.is_open]
        open_task_counts = Counter(task.patient for task in open_tasks)
        sole_open_tasks = (task for task in open_tasks if open_task_counts[task.patient] == 1)
        self.close_task(next(task for task in sole_open_tasks if task.patient not in earlier_patients))
        self.verified_tasks = {task.id: task for task in self.list_tasks()}

    def close_task(self, task):
        """Complete `task` as a nurse would, and remove its patient's Task and Flag from `expected`."""
        with self.deployment.database.write() as connection:
            update = {"version": task.version, "by": "nurse", "now": NOW, "status": "completed"}
            self.closed_tasks.append(apply_task_update(connection, self.deployment.site, task.id, **update))
        for kind in ("Task", "Flag"):
            self.expected[kind] = [
                entry for entry in self.expected[kind] if entry[0] != f"Patient/{task.patient}"
            ]

    def check_logs(self):
        self.assert_logs_exclude(collect_identifiers(self.feed) | {LAB_VALUE})
