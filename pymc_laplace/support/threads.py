"""Mapping over blocks of work on several cores."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

_MOST = 4
"""Beyond this many, threads mostly wait for the GIL."""


@contextmanager
def mapper(is_threaded: bool) -> Iterator[Callable[..., Iterator[Any]]]:
    """A `map`, whose pending work is dropped on an error or an interrupt."""
    if not is_threaded or os.environ.get("OMP_NUM_THREADS") == "1":
        yield map
        return
    pool = ThreadPoolExecutor(min(_MOST, os.cpu_count() or 1), initializer=partial(np.seterr, **np.geterr()))
    try:
        yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)
