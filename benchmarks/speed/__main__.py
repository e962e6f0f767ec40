"""Print the speed table as Markdown: python -m benchmarks.speed [ROW ...].

Each time is one call that returns 4,000 draws, in a new process, without imports or model building. Cold starts from
an empty PyTensor cache, and warm reuses it. Memory is the whole process's peak.
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from benchmarks import markdown
from benchmarks.engines import BRIEF, OURS, add_peer_python, python_for
from benchmarks.patterns import matching, union
from benchmarks.speed.array_peers import ARRAY_PEERS
from benchmarks.speed.r_peers import R_ENGINES, r_command
from benchmarks.speed.rows import IMPORT, TABLES, Row
from benchmarks.timing import UNTIMED_LIMIT, Measurement, add_timing_options, measure, measure_warm

WORKLOAD_NAMES = list(dict.fromkeys(row.workload for rows in TABLES.values() for row in rows))
OUR_TITLES = ["Workload", "Call", "Method", "Seconds, cold / warm", "MB"]
PEER_TITLES = ["Peer", "Its seconds", "Its MB", "Speed-up", "Target"]

type Measurer = Callable[[str, str], Measurement]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=matching(WORKLOAD_NAMES), help="workloads, or patterns like '*_tall'")
    parser.add_argument("--table", choices=TABLES, default="general")
    parser.add_argument("--ours-only", action="store_true")
    parser.add_argument("--cache", help="time only warm calls, after a brief one has filled this PyTensor cache")
    parser.add_argument("--rscript", default="Rscript", help="an Rscript that has lme4 and glmmTMB")
    add_peer_python(parser)
    add_timing_options(parser, limit=300)
    return parser.parse_args()


def measure_engine(options: argparse.Namespace, workload: str, engine: str) -> Measurement:
    if " on " in engine:  # an engine on another workload
        return measure_engine(options, *engine.split(" on ")[::-1])
    if engine in R_ENGINES:
        with r_command(options.rscript, workload, engine) as command:
            found = measure(command, options.limit, max(options.repeats - 1, 0))
        return found if found.warm or found.timed_out else replace(found, warm=found.cold)  # R has no cache to warm
    worker = ["time_import", engine] if workload == IMPORT else ["time_fit", workload, engine]
    command = [python_for(engine, options.peer_python), "-m", f"benchmarks.speed.{worker[0]}", *worker[1:]]
    if not options.cache or workload == IMPORT:
        return measure(command, options.limit, options.repeats)
    if engine != OURS and engine not in ARRAY_PEERS:
        measure_warm([*command, BRIEF], UNTIMED_LIMIT, 1, options.cache)
    return measure_warm(command, options.limit, options.repeats, options.cache)


def measure_and_warn(options: argparse.Namespace, workload: str, engine: str) -> Measurement:
    found = measure_engine(options, workload, engine)
    if found.failure:
        print(f"{engine} failed on {workload}: {found.failure}", file=sys.stderr)
    return found


def our_cells(row: Row, measured: Measurer) -> list[str]:
    ours = measured(row.workload, row.ours)
    call, method = "default" if row.ours == OURS else row.ours, ours.details.get("method") or markdown.MISSING
    return [f"`{row.workload}`", call, method, markdown.seconds_cell(ours), markdown.number(ours.megabytes)]


def peer_cells(row: Row, measured: Measurer) -> list[str]:
    ours, peer = measured(row.workload, row.ours), measured(row.workload, row.peer)
    costs = [markdown.seconds_cell(peer), markdown.number(peer.megabytes)]
    return [row.peer, *costs, markdown.speed_up_cell(ours, peer), row.target]


def main() -> None:
    options = parse_options()
    rows = [row for row in TABLES[options.table] if row.workload in (union(options.rows) or WORKLOAD_NAMES)]
    if options.ours_only:
        rows = list({(row.workload, row.ours): row for row in rows}.values())
    measured = cache(partial(measure_and_warn, options))  # rows that share a measurement take it once
    print(markdown.header(OUR_TITLES + ([] if options.ours_only else PEER_TITLES)), flush=True)
    for row in rows:
        cells = our_cells(row, measured) + ([] if options.ours_only else peer_cells(row, measured))
        print(markdown.row(cells), flush=True)


if __name__ == "__main__":
    main()
