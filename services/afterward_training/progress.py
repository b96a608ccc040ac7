"""Progress output for long-running work."""

from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.progress import track


class ProgressReporter:
    """Writes progress bars to a terminal, or one line per step to a log. Silent unless `enabled`."""

    def __init__(self, enabled: bool = False) -> None:
        self._console = Console(stderr=True, quiet=not enabled)

    def track[Item](self, items: Sequence[Item], title: str) -> Iterator[Item]:
        """Yield `items` while reporting progress under `title`. Calls must not be nested."""
        if self._console.is_terminal and not self._console.quiet:
            yield from track(items, description=f"{title:<52}", console=self._console)
        else:
            self.print_step(title)
            yield from items

    def print_step(self, title: str) -> None:
        self._console.print(title, markup=False, highlight=False, soft_wrap=True)
