"""Array types and helpers that every layer shares."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

type Array = np.ndarray[Any, Any]
type Shape = tuple[int, ...]

TINY = 1e-300
"""Added to a divisor or to a logarithm's argument that may be zero. It changes no other float."""
HUGE = 1e100
"""Values are clipped to this, or invalid beyond it, so that sums of their squares stay finite."""
LARGEST_EXPONENT = 300.0
"""The exponential of this can still be squared."""
BLOCK_ELEMENTS = 2**21
"""Batches of points are cut into blocks of 16 MB, so that temporary arrays stay small."""
SAMPLE_DIMS = ("chain", "draw")


def blocks(total: int, length: int) -> Iterator[slice]:
    """Consecutive slices of at most `length` that cover `range(total)`."""
    return (slice(start, min(start + length, total)) for start in range(0, total, length))


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def holds(dtype: Any, value: Any) -> bool:
    """Whether the type keeps every element of a dense or sparse array as it is."""
    with np.errstate(invalid="ignore"):
        return value.dtype == dtype or not (value.astype(dtype) != value).sum()


def distinct(keys: Array) -> tuple[Array, Array]:
    """A number for each key, equal where they are; and one place of each number."""
    numbers, found = pd.factorize(keys)
    places = np.empty(len(found), int)
    places[numbers] = np.arange(len(keys))
    return numbers, places
