"""Compares the embedded deployment's open tasks with a model that shares none of its code."""

import os

import pytest

from tests.support.task_state_machine import run_machine


def test_open_tasks_equal_those_of_the_model():
    run_machine(random_seed=1, example_count=8, step_count=20)


@pytest.mark.faults
@pytest.mark.parametrize("random_seed", [2, 3])
def test_open_tasks_equal_those_of_the_model_over_long_histories(random_seed):
    example_count = 25 if os.environ.get("FAULTS") == "short" else 80
    run_machine(random_seed, example_count, step_count=40)
