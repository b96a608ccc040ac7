"""Parallel processing of a large export."""

import gc
import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

lazy from joblib import Parallel, cpu_count, delayed

from afterward.gc_tuning import raise_gc_threshold
from afterward.site_config.schema import Site

_MIN_BYTES_PER_PROCESS = 40 * 2**20
_MAX_PROCESSES = 8


class ProcessPool:
    """Runs jobs in a number of processes that depends on `input_bytes`, or inline for a small input."""

    def __init__(self, site: Site, input_bytes: int) -> None:
        self._site = site
        self._process_count = min(input_bytes // _MIN_BYTES_PER_PROCESS, _MAX_PROCESSES)

    def map[Job, Result](
        self, function: Callable[[Site, Job], Result], jobs: Iterable[Job]
    ) -> Iterator[Result]:
        """Yield `function(site, job)` for each of `jobs`, in order, with few jobs in memory at a time."""
        if self._process_count < 2:
            return (function(self._site, job) for job in jobs)
        pickled_site = pickle.dumps(self._site)
        # Without `max_nbytes`, joblib would put large arguments, and so patient data, in temporary files.
        parallel = Parallel(
            min(self._process_count, cpu_count()), return_as="generator", batch_size=1, max_nbytes=None
        )
        results: Iterator[Result] = parallel(delayed(_run_job)(function, pickled_site, job) for job in jobs)
        return results


def _run_job[Job, Result](function: Callable[[Site, Job], Result], pickled_site: bytes, job: Job) -> Result:
    """Call `function` with the unpickled site and `job`, in a worker process."""
    return function(_initialize_worker(pickled_site), job)


@lru_cache(maxsize=1)
def _initialize_worker(pickled_site: bytes) -> Site:
    """Unpickle the site and tune garbage collection, once in each worker process.

    The site may hold a whole SNOMED map, so the result is cached.
    """
    site: Site = pickle.loads(pickled_site)
    raise_gc_threshold()
    gc.freeze()  # joblib's workers run a full collection every second.
    return site
