"""scikit-learn looks pandas up in `sys.modules`, and crashes if another thread is still importing it."""

import subprocess
import sys

SCRIPT = """
import sys
import numpy as np
from afterward_training.modeling import linear, parallelism, trees

parallelism.get_core_count = lambda: 2
x = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
label = (x[:, 0] > 0).astype(np.int64)
algorithms = [linear.LINEAR, trees.RANDOM_FOREST, trees.HIST_BOOSTING, trees.LIGHTGBM, trees.XGBOOST]

def list_packages():
    return {name.partition(".")[0] for name in list(sys.modules)} - sys.stdlib_module_names

def fit_and_explain(algorithm):
    packages_before = list_packages()
    algorithm.train(x, label, {**algorithm.start, "trees": 2}, 0).explain(x)
    return list_packages() - packages_before

print(sorted(set().union(*parallelism.map_in_threads(fit_and_explain, algorithms, len(x)))))
"""


def test_no_package_is_first_imported_in_a_worker_thread():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert result.stdout == "[]\n", result.stderr
