"""The measured process's side of `benchmarks.timing`: it reports on standard output, a line at a time."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PREFIX = "@report "


def report(**figures: object) -> None:
    print(f"\n{PREFIX}{json.dumps(figures)}", flush=True)


@contextmanager
def stopwatch() -> Iterator[None]:
    """Report the block's duration, and the process's peak memory up to its end."""
    report(started=True)
    start = time.perf_counter()
    yield
    report(seconds=time.perf_counter() - start, megabytes=peak_megabytes())


def peak_megabytes() -> float:
    """Linux only. `getrusage` will not do, because its peak is inherited from the parent process."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
