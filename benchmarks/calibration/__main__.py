"""Fit generated models whose truth is known, and report how often a passing check misleads."""

import argparse
import os
from functools import partial
from pathlib import Path

from benchmarks.calibration import report
from benchmarks.calibration.catalogue import add_selection_arguments, select
from benchmarks.calibration.outcome import Outcome
from benchmarks.calibration.runner import run
from benchmarks.calibration.workers import run_all

LIMIT = 120  # seconds: several times what NUTS takes to compile and sample a model of this size


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calibration", description=__doc__)
    add_selection_arguments(parser)
    parser.set_defaults(half="tuning")  # the report half is seen only on purpose
    parser.add_argument("--fallback", choices=("raise", "nuts"), default="raise", help="raise skips running NUTS")
    parser.add_argument("--workers", type=int, default=1, help="processes (default: %(default)s)")
    parser.add_argument("--limit", type=float, default=LIMIT, help="seconds for one case (default: %(default)s)")
    parser.add_argument("--log", type=Path, default=os.devnull, help="keeps each outcome, to resume from")
    parser.add_argument(
        "--retry", action="store_true", help="run again the logged cases that were not passed and right"
    )
    return parser


def main() -> None:
    parser = _parser()
    arguments = parser.parse_args()
    cases = select(arguments.half, arguments.kind, arguments.family, arguments.case)
    if outside := set(arguments.case) - {case.name for case in cases}:
        parser.error(f"not in the {arguments.half} half: {', '.join(sorted(outside))}")
    with arguments.log.open("a") as log:
        logged = {each.name: each for each in map(Outcome.from_json, arguments.log.read_text().splitlines())}
        done = [logged[case.name] for case in cases if case.name in logged]
        outcomes = {each.name: each for each in done if each.is_right or not arguments.retry}
        print(report.HEADER, *map(report.line, outcomes.values()), sep="\n", flush=True)
        pending = [case for case in cases if case.name not in outcomes]
        for outcome in run_all(partial(run, fallback=arguments.fallback), pending, arguments.workers, arguments.limit):
            outcomes[outcome.name] = outcome
            print(outcome.to_json(), file=log, flush=True)
            print(report.line(outcome), flush=True)
    print(f"\n{report.summary(list(outcomes.values()))}")


if __name__ == "__main__":
    main()
