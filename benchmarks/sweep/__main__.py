"""Run the sweep, or resume it, and print its tables: python -m benchmarks.sweep [MODEL ...]."""

import argparse
import sys

from benchmarks import markdown
from benchmarks.engines import OURS, add_peer_python, python_for
from benchmarks.sweep.case import label
from benchmarks.sweep.quick import run_quick
from benchmarks.sweep.references import load_references
from benchmarks.sweep.results import ENGINES, PEER_CACHE, load_measurement, load_result, store_measurement
from benchmarks.sweep.selection import add_selection, selected
from benchmarks.sweep.table import sweep_report
from benchmarks.timing import add_timing_options, measure, measure_warm


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_selection(parser)
    parser.add_argument("--engines", nargs="*", choices=ENGINES, default=ENGINES, help="with none, only print")
    parser.add_argument("--redo", nargs="+", choices=ENGINES, default=(), help="engines whose results to replace")
    parser.add_argument("--quick", action="store_true", help="ours alone, in this process, by default at scale 1")
    add_peer_python(parser)
    add_timing_options(parser, limit=40)
    return parser.parse_args()


def is_outstanding(name: str, scale: int, engine: str) -> bool:
    """Never measured, or measured before the model had a reference."""
    found = load_measurement(name, scale, engine)
    if found is None:
        return True
    return "method" in found.details and "error" not in found.details and label(name, scale) in load_references()


def run_engine(name: str, scale: int, engine: str, options: argparse.Namespace) -> None:
    """The peers are timed only warm, after a brief run that compiles: cold runs would take hours."""
    command = [python_for(engine, options.peer_python), "-m", "benchmarks.sweep.time_fit", name, str(scale), engine]
    if engine == OURS:
        found = measure(command, options.limit, options.repeats)
    else:
        measure_warm([*command, "--brief"], options.limit, 1, PEER_CACHE)
        found = measure_warm(command, options.limit, options.repeats, PEER_CACHE)
    store_measurement(name, scale, engine, found)
    print(label(name, scale), engine, markdown.seconds_cell(found), found.failure or "", file=sys.stderr)


def run_sweep(options: argparse.Namespace) -> None:
    for name, scale in selected(options):
        for engine in ENGINES:
            if engine in options.redo or (engine in options.engines and is_outstanding(name, scale, engine)):
                run_engine(name, scale, engine, options)
    print(sweep_report([load_result(name, scale) for name, scale in selected(options)]))


if __name__ == "__main__":
    options = parse_options()
    if options.quick:
        run_quick(selected(options, default_scales=(1,)))
    else:
        run_sweep(options)
