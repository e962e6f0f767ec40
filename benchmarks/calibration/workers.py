"""Run cases in worker processes, so that one which hangs or kills its process costs only its own outcome."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from contextlib import suppress
from multiprocessing import get_context
from queue import SimpleQueue

import psutil

from benchmarks.calibration.case import Case
from benchmarks.calibration.outcome import CRASHED, TIMED_OUT, Outcome

type Task = Callable[[Case], Outcome]  # must be picklable


class _Worker:
    """One process at a time. It serves case after case, and is replaced when one fails to return."""

    def __init__(self) -> None:
        self._running: tuple[ProcessPoolExecutor, psutil.Process] | None = None

    def run(self, task: Task, case: Case, limit: float) -> Outcome:
        if self._running is None:
            executor = ProcessPoolExecutor(1, get_context("spawn"))
            self._running = executor, psutil.Process(executor.submit(_process_id).result())
        start = time.perf_counter()
        try:
            return self._running[0].submit(task, case).result(limit)
        except (TimeoutError, BrokenExecutor) as error:
            self.stop()
            late = isinstance(error, TimeoutError)
            method, message = (TIMED_OUT, f"no answer in {limit:g} s") if late else (CRASHED, "its process died")
            return Outcome(case.name, 0, method, time.perf_counter() - start, message=message)

    def stop(self) -> None:
        running, self._running = self._running, None
        if running is not None:
            executor, process = running
            with suppress(psutil.NoSuchProcess):
                for each in [*process.children(recursive=True), process]:
                    each.kill()
            executor.shutdown()


def run_all(task: Task, cases: Iterable[Case], workers: int, limit: float) -> Iterator[Outcome]:
    """The outcomes as they finish. `limit` is in seconds, to build, fit and judge one case."""
    everyone = [_Worker() for _ in range(workers)]
    idle: SimpleQueue[_Worker] = SimpleQueue()
    for worker in everyone:
        idle.put(worker)

    def on_idle_worker(case: Case) -> Outcome:
        worker = idle.get()
        try:
            return worker.run(task, case, limit)
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(workers)
    try:
        yield from (future.result() for future in as_completed([threads.submit(on_idle_worker, c) for c in cases]))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for worker in everyone:
            worker.stop()


def _process_id() -> int:
    """Calling it imports the study, which therefore counts against no case's limit."""
    return os.getpid()
