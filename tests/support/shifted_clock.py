"""`python -m tests.support.shifted_clock FILE serve ...` is `afterward serve ...` with a wrong wall clock.

FILE holds the offset in seconds, and can be rewritten while the process runs.
"""

import sys
import time
from pathlib import Path


def shift_clock(offset_file):
    real_time_ns = time.time_ns

    def get_time_ns():
        return real_time_ns() + int(offset_file.read_text()) * 10**9

    time.time_ns, time.time = get_time_ns, lambda: get_time_ns() / 1e9


if __name__ == "__main__":
    shift_clock(Path(sys.argv.pop(1)))
    from afterward_cli.main import main

    main()
