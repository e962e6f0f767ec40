"""Fit generated models whose truth is known, and report how often a passing check misleads."""

import argparse

from benchmarks.calibration import report
from benchmarks.calibration.catalogue import add_selection_arguments, select
from benchmarks.calibration.runner import run


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calibration", description=__doc__)
    add_selection_arguments(parser)
    parser.add_argument("--fallback", choices=("raise", "nuts"), default="raise", help="raise skips running NUTS")
    arguments = parser.parse_args()
    print(report.HEADER)
    outcomes = []
    for case in select(arguments.half, arguments.family, arguments.case):
        outcomes.append(run(case, arguments.fallback))
        print(report.line(outcomes[-1]), flush=True)
    print(f"\n{report.summary(outcomes)}")


if __name__ == "__main__":
    main()
