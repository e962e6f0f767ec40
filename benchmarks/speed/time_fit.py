"""Time one fit in this process: python -m benchmarks.speed.time_fit WORKLOAD ENGINE [brief]."""

import sys

from benchmarks import workloads
from benchmarks.engines import BRIEF, load_engine, method_used
from benchmarks.speed.array_peers import ARRAY_PEERS
from benchmarks.stopwatch import report, stopwatch


def time_engine(workload: str, engine: str, is_brief: bool) -> None:
    model, fit = workloads.WORKLOADS[workload](), load_engine(engine, is_brief)
    options = {"var_names": workloads.VAR_NAMES[workload]} if workload in workloads.VAR_NAMES else {}
    with stopwatch():
        result = fit(model=model, **options)
    report(method=method_used(result))


def time_array_peer(workload: str, engine: str) -> None:
    fit = ARRAY_PEERS[engine](workload)
    with stopwatch():
        fit()


if __name__ == "__main__":
    workload, engine = sys.argv[1:3]
    if engine in ARRAY_PEERS:
        time_array_peer(workload, engine)
    else:
        time_engine(workload, engine, BRIEF in sys.argv[3:])
