"""Lookup by time range, so that the cost of a prediction point does not grow with the chart's length."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection
from itertools import accumulate

from afterward.timestamps import Timestamp


class IntervalIndex[T]:
    """An index of items that are approximately in time order.

    Each item's interval runs from the minimum to the maximum of `get_times(item)`.
    """

    def __init__(self, items: list[T], get_times: Callable[[T], Collection[Timestamp]]) -> None:
        self._items = items
        times = list(map(get_times, items))
        self._prefix_max = list(accumulate(map(max, times), max))
        self._suffix_min = list(accumulate(map(min, reversed(times)), min))[::-1]

    def find_candidates(self, since: Timestamp, until: Timestamp) -> list[T]:
        """Return, in order, every item that overlaps `[since, until]`, and possibly some that do not."""
        first, last = bisect_left(self._prefix_max, since), bisect_right(self._suffix_min, until)
        return self._items[first:last]
