"""Tuning Python's cyclic garbage collector."""

import gc


def raise_gc_threshold() -> None:
    """Make garbage collection less frequent in this process.

    A batch is thousands of objects without cycles, which the default threshold would scan repeatedly.
    """
    gc.set_threshold(50_000)
