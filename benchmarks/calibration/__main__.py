"""Fit generated models whose truth is known, and report how often a passing check misleads."""

import argparse
import os
from pathlib import Path

from benchmarks.calibration import report
from benchmarks.calibration.catalogue import add_selection_arguments, select
from benchmarks.calibration.outcome import Outcome
from benchmarks.calibration.runner import run


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calibration", description=__doc__)
    add_selection_arguments(parser)
    parser.add_argument("--fallback", choices=("raise", "nuts"), default="raise", help="raise skips running NUTS")
    parser.add_argument(
        "--log", type=Path, default=os.devnull, help="keeps each outcome; cases in it are not run again"
    )
    arguments = parser.parse_args()
    cases = select(arguments.half, arguments.family, arguments.case)
    print(report.HEADER)
    with arguments.log.open("a") as log:
        outcomes = {each.name: each for each in map(Outcome.from_json, arguments.log.read_text().splitlines())}
        for case in cases:
            if case.name not in outcomes:
                outcomes[case.name] = run(case, arguments.fallback)
                print(outcomes[case.name].to_json(), file=log, flush=True)
            print(report.line(outcomes[case.name]), flush=True)
    print(f"\n{report.summary([outcomes[case.name] for case in cases])}")


if __name__ == "__main__":
    main()
