"""Print accuracy results on public data and simulated cohorts, as Markdown.

A module in this directory registers studies by defining `STUDIES`, which maps each name to a function that
takes an `AccuracyBenchmark` and returns Markdown.
"""

import argparse
import re
from importlib import import_module
from pathlib import Path
from time import perf_counter, process_time

from benchmarks.accuracy.harness import SEED, AccuracyBenchmark


def main() -> None:
    sources = sorted(Path(__file__).parent.glob("[a-z]*.py"))
    # Search the text instead of importing, since deslib_comparison needs a separate environment.
    modules = [path.stem for path in sources if re.search("^STUDIES", path.read_text(), re.MULTILINE)]
    studies = {
        name: study
        for module in modules
        for name, study in import_module(f"{__package__}.{module}").STUDIES.items()
    }
    parser = argparse.ArgumentParser(prog="make bench-accuracy DATA=DIRECTORY [STUDY=NAME]")
    parser.add_argument("data", type=Path, help="The directory that contains diabetes-130 and support2.")
    parser.add_argument("names", nargs="*", help=f"Default: all of {', '.join(studies)}.")
    parser.add_argument("--seed", type=int, default=SEED, help="The random seed of the folds.")
    parser.add_argument("--quick", action="store_true", help="Train as 'afterward train --quick' does.")
    arguments = parser.parse_args()
    if unknown_names := set(arguments.names) - set(studies):
        parser.error(f"unknown study {', '.join(unknown_names)}. Choose from: {', '.join(studies)}")
    for name in arguments.names or studies:
        wall_start, cpu_start = perf_counter(), process_time()
        result = studies[name](AccuracyBenchmark(arguments.data, arguments.seed, arguments.quick))
        print(f"## {name}\n\n{result}\n")
        cpu_seconds, wall_seconds = process_time() - cpu_start, perf_counter() - wall_start
        print(f"Seed {arguments.seed}; {cpu_seconds:.0f} s of CPU, {wall_seconds:.0f} s.\n", flush=True)


main()
