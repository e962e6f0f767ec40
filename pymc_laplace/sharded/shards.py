"""Dask arrays and DataFrame columns, cut into the same blocks of rows."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from itertools import batched
from typing import Any

import numpy as np
import xarray as xr
from pandas.api.types import is_numeric_dtype

from pymc_laplace.adapters.tables import along
from pymc_laplace.errors import quoted
from pymc_laplace.result.alignment import Axis, reordered
from pymc_laplace.result.groups import coordinate
from pymc_laplace.support.arrays import Array

_FAN_IN = 8
"""Results are added up on the workers, so many at a time."""


def is_sharded(value: Any) -> bool:
    """By Dask's protocol, so that it is imported only where it is used."""
    return hasattr(value, "__dask_graph__") and value.__dask_graph__() is not None


def in_model_order(name: str, value: Any, dims: Sequence[Any], coords: Mapping[str, Any]) -> Any:
    """Labelled axes and columns go where the model has them."""
    if isinstance(value, xr.DataArray):
        value = along(dims, value)
        labelled = {position: value.indexes.get(dim) for position, dim in enumerate(value.dims) if position}
        value = value.data
    else:
        labelled = {1: getattr(value, "columns", None) if getattr(value, "ndim", 1) > 1 else None}
        value = _values_of(value) if hasattr(value, "to_dask_array") else value
    value = value if is_sharded(value) else np.asanyarray(value)
    for position, labels in labelled.items():
        if labels is not None and position < len(dims) and (own := coords.get(dims[position])) is not None:
            wanted = Axis(dims[position], coordinate(dims[position], own).to_index())
            order = reordered(np.arange(len(labels)), 0, labels, wanted, f"`data` for `{name}`")
            value = value if (np.diff(order) > 0).all() else value[(slice(None),) * position + (order,)]
    return value


def _values_of(table: Any) -> Any:
    """Nullable numbers become floats, which would otherwise be Python objects."""
    dtypes = list(table.dtypes) if table.ndim > 1 else [table.dtype]
    is_plain = len(set(dtypes)) == 1 and isinstance(dtypes[0], np.dtype)
    return (table if is_plain or not all(map(is_numeric_dtype, dtypes)) else table.astype(float)).to_dask_array()


class Shards:
    """Rows are matched by position."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        arrays = {name: _as_array(name, value) for name, value in given.items()}
        layouts = {repr(array.chunks[0]) for array in arrays.values()}
        self._arrays = arrays if len(layouts) == 1 else _aligned(arrays)
        self.count = next(iter(self._arrays.values())).numblocks[0]

    def summed[T](self, task: Callable[[int, dict[str, Array]], T], numbers: Sequence[int] | None = None) -> T:
        """The sum, in order, of the task's results for those blocks. It runs on the user's scheduler."""
        from dask import delayed

        blocks = {name: array.to_delayed().ravel() for name, array in self._arrays.items()}
        shared = delayed(task, traverse=False)
        parts = [
            delayed(_run)(shared, number, {name: own[number] for name, own in blocks.items()})
            for number in (range(self.count) if numbers is None else numbers)
        ]
        while len(parts) > 1:
            parts = [delayed(reduce)(operator.add, list(some)) for some in batched(parts, _FAN_IN, strict=False)]
        try:
            return parts[0].compute()
        except _UnevenError:  # only reading them shows the lengths of a DataFrame's partitions
            self._arrays = _aligned(self._arrays)
            return self.summed(task, numbers)


class _UnevenError(Exception):
    """The arrays' blocks differ in length."""


def _run[T](task: Callable[[int, dict[str, Array]], T], number: int, rows: dict[str, Array]) -> T:
    if len(set(map(len, rows.values()))) > 1:
        raise _UnevenError
    return task(number, rows)


def _as_array(name: str, array: Any) -> Any:
    import dask.array as da

    if not isinstance(array, da.Array | np.ndarray) or not array.ndim:
        raise TypeError(f"`data` for `{name}` must be a Dask array with rows, or columns of a Dask DataFrame.")
    array = da.from_array(array, chunks=-1, name=False) if isinstance(array, np.ndarray) else array
    return array.rechunk(dict.fromkeys(range(1, array.ndim), -1)) if max(array.numblocks[1:], default=1) > 1 else array


def _aligned(arrays: dict[str, Any]) -> dict[str, Any]:
    """With the blocks of the array that has the most columns, which is the dearest to move."""
    arrays = {name: x.copy().compute_chunk_sizes() if np.isnan(x.shape[0]) else x for name, x in arrays.items()}
    if len({len(array) for array in arrays.values()}) > 1:
        lengths = ", ".join(f"{len(array):,}" for array in arrays.values())
        raise ValueError(f"`data` for {quoted(list(arrays))} must have the same rows, but their lengths are {lengths}.")
    rows = max(arrays.values(), key=lambda array: (array.numblocks[0] > 1, array.size)).chunks[0]
    return {name: array.rechunk({0: rows}) for name, array in arrays.items()}
