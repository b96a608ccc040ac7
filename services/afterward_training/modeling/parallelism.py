"""Thread management for training.

Small fits run concurrently with one thread each, because OpenMP threads busy-wait when they share cores. A
large fit runs alone on all cores, which also bounds memory.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from afterward.models.predictors.openmp_import import import_openmp_library

LARGE_ROW_COUNT = 50_000
"""From this many rows, fits run sequentially and each uses all cores."""


@cache
def get_core_count() -> int:
    """Return the usable core count: the CPU quota, capped at `OMP_NUM_THREADS` or else at 8."""
    configured = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(int(cpu_count()), int(configured) if configured.isdigit() else 8))


def choose_thread_count(row_count: int) -> int:
    """Return the number of threads for one fit on `row_count` rows."""
    return get_core_count() if row_count >= LARGE_ROW_COUNT else 1


@cache
def _load_native_libraries() -> ThreadpoolController:
    """Import every library that a fit can need, and return a controller of their thread pools.

    Must be called before any worker thread starts: scikit-learn looks pandas up in `sys.modules`, and crashes
    if another thread is still importing it for LightGBM or SHAP. Also, the controller can limit only
    libraries that are already loaded.
    """
    for name in ("sklearn.ensemble", "lightgbm", "xgboost", "shap"):
        import_openmp_library(name)
    return ThreadpoolController()


def use_one_thread() -> None:
    """Limit native thread pools to one thread. OpenMP's limit is per thread, so every worker calls this."""
    _load_native_libraries().limit(limits=1)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], row_count: int
) -> list[Result]:
    """Apply `function` to `items` in a thread pool, or sequentially if `row_count` is large."""
    use_one_thread()
    if row_count >= LARGE_ROW_COUNT or get_core_count() == 1:
        return [function(item) for item in items]
    with ThreadPoolExecutor(get_core_count(), initializer=use_one_thread) as pool:
        return list(pool.map(function, items))
