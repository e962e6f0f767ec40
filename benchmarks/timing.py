"""Time a command that reports through `benchmarks.stopwatch`, in new processes and under a time limit."""

import json
import os
import signal
import subprocess
import tempfile
import threading
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from benchmarks.stopwatch import PREFIX

type Cache = Literal["cold", "warm"]

ROOT = Path(__file__).parents[1]
UNTIMED_LIMIT = 300  # seconds, for the work before the timed call and again for the work after it


@dataclass(frozen=True)
class Measurement:
    cold: float | None = None  # seconds with an empty PyTensor cache
    warm: float | None = None  # the best of the later processes, which reuse the cache
    megabytes: float | None = None  # of the last process
    timed_out: bool = False  # then the run that did so has the limit as its time
    failure: str | None = None
    details: dict[str, Any] = field(default_factory=dict)  # whatever else the last process reported


class ProcessFailed(Exception):
    """The process ended without finishing its work."""


def add_timing_options(parser: ArgumentParser, limit: float) -> None:
    parser.add_argument("--limit", type=float, default=limit, help="seconds for one call (default: %(default)s)")
    parser.add_argument("--repeats", type=int, default=1, help="warm runs after the cold one (default: %(default)s)")


def measure(command: list[str], limit: float, repeats: int) -> Measurement:
    """One cold run and `repeats` warm ones. A time-out or a failure ends the series."""
    with tempfile.TemporaryDirectory() as cache:
        first = measure_warm(command, limit, 1, cache)
        if first.timed_out or first.failure or not repeats:
            return replace(first, cold=first.warm, warm=None)
        return replace(measure_warm(command, limit, repeats, cache), cold=first.warm)


def measure_warm(command: list[str], limit: float, repeats: int, cache: str) -> Measurement:
    """The best of `repeats` runs that use the PyTensor cache in the given folder."""
    try:
        runs = [_run(command, limit, cache) for _ in range(repeats)]
    except TimeoutError:
        return Measurement(warm=limit, timed_out=True)
    except (ProcessFailed, OSError) as error:
        return Measurement(failure=str(error))
    best = min(run.pop("seconds") for run in runs)
    return Measurement(warm=best, megabytes=runs[-1].pop("megabytes"), details=runs[-1])


def speed_up(ours: Measurement, peer: Measurement, cache: Cache) -> float | None:
    """The peer's time over ours, or a lower bound on it when the peer timed out."""
    own_seconds, peer_seconds = getattr(ours, cache), getattr(peer, cache)
    return None if ours.timed_out or own_seconds is None or peer_seconds is None else peer_seconds / own_seconds


def _run(command: list[str], limit: float, cache: str) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    with _started(command, cache) as process:
        _read_until(process, "started", UNTIMED_LIMIT)
        figures |= _read_until(process, "seconds", limit, late=TimeoutError)
        figures |= _read_until(process, None, UNTIMED_LIMIT)
    return figures


@contextmanager
def _started(command: list[str], cache: str) -> Iterator[subprocess.Popen[str]]:
    flags = ",".join(filter(None, [os.environ.get("PYTENSOR_FLAGS"), f"base_compiledir={cache}"]))
    with subprocess.Popen(
        command,
        cwd=ROOT,
        env=os.environ | {"PYTENSOR_FLAGS": flags},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            _kill_with_children(process)


def _read_until(
    process: subprocess.Popen[str], key: str | None, limit: float, late: type[Exception] = ProcessFailed
) -> dict[str, Any]:
    """Gather reports up to the one that holds `key`, or with None up to a clean exit."""
    figures, last_words = {}, ""
    with _deadline(process, limit) as expired:
        for line in filter(str.strip, process.stdout):
            if not line.startswith(PREFIX):
                last_words = line.strip()
            elif key in (figures := figures | json.loads(line.removeprefix(PREFIX))):
                return figures
        status = process.wait()
    if expired.is_set():
        raise late(f"no answer in {limit:g} s")
    if status or key:
        raise ProcessFailed(f"exit status {status}: {last_words[:200]}")
    return figures


@contextmanager
def _deadline(process: subprocess.Popen[str], seconds: float) -> Iterator[threading.Event]:
    expired = threading.Event()

    def expire() -> None:
        expired.set()
        _kill_with_children(process)

    timer = threading.Timer(seconds, expire)
    timer.start()
    try:
        yield expired
    finally:
        timer.cancel()


def _kill_with_children(process: subprocess.Popen[str]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
