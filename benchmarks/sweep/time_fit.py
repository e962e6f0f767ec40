"""Time and judge one fit in this process: python -m benchmarks.sweep.time_fit MODEL SCALE ENGINE [--brief]."""

import sys

from benchmarks.engines import load_engine, method_used
from benchmarks.stopwatch import report, stopwatch
from benchmarks.sweep.case import label
from benchmarks.sweep.models import CASES
from benchmarks.sweep.references import error_against, load_references

BRIEF = {"nutpie": {"draws": 2, "tune": 2, "chains": 1}, "pymc-extras": {}}  # which compiles for its number of draws


def time_fit(name: str, scale: int, engine: str, is_brief: bool) -> None:
    model, fit = CASES[name].build(scale), load_engine(engine)
    with stopwatch():
        result = fit(model=model, **(BRIEF[engine] if is_brief else {}))
    report(method=method_used(result))
    if not is_brief and (reference := load_references().get(label(name, scale))):
        report(error=error_against(reference, result["posterior"]).share)


if __name__ == "__main__":
    time_fit(sys.argv[1], int(sys.argv[2]), sys.argv[3], "--brief" in sys.argv)
