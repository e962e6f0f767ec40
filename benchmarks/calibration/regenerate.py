"""Find and store the truths that are missing, or find those of the selected cases anew. Resumes where it stopped."""

import argparse
import sys
import time

from benchmarks.calibration import store
from benchmarks.calibration.case import Case
from benchmarks.calibration.catalogue import add_selection_arguments, select
from benchmarks.calibration.truth import UnreliableTruthError


def regenerate(case: Case) -> bool:
    """Whether a reliable truth was stored."""
    start, problem = time.perf_counter(), case.build()
    try:
        store.save(case.name, problem.model, problem.find_truth())
    except UnreliableTruthError as error:
        print(f"{case.name}: not stored: {error}", flush=True)
        return False
    print(f"{case.name}: {time.perf_counter() - start:.1f} s", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_selection_arguments(parser)
    arguments = parser.parse_args()
    cases = select(arguments.half, arguments.kind, arguments.family, arguments.case)
    if arguments.half or arguments.kind or arguments.family or arguments.case:
        store.discard({case.name for case in cases})
    stored = store.stored_names()
    failures = [case for case in cases if case.name not in stored and not regenerate(case)]
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
