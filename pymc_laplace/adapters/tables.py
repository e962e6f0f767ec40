"""Values for a `pm.Data`, from NumPy, pandas or xarray, as plain numbers. `old` is the value that it holds."""

from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from pymc_laplace.result.alignment import axis_order
from pymc_laplace.support.arrays import Array, holds


def require_data(data: Any, known: Sequence[str]) -> None:
    """`known` names the model's `pm.Data`."""
    if not isinstance(data, Mapping):
        raise TypeError(f"`data` must be a dict from the names of `pm.Data` to values, not {type(data).__name__}.")
    if data and not known:
        raise ValueError(f"`data` got {list(data)}, but the model has no `pm.Data`. Wrap its predictors in `pm.Data`.")


def along(dims: Sequence[Any], given: Any) -> Any:
    """With any named axes in the order of `dims`."""
    is_named = isinstance(given, xr.DataArray)
    return given.transpose(*(given.dims[k] for k in axis_order(given.dims, dims))) if is_named else given


def labels_of(given: Any, ndim: int) -> list[pd.Index | None]:
    if isinstance(given, xr.DataArray):
        return [given.indexes.get(dim) for dim in given.dims]
    return list(given.axes) if isinstance(given, pd.Series | pd.DataFrame) else [None] * ndim


def as_numbers(name: str, given: Any, old: Any) -> Any:
    if sparse.issparse(given) and not sparse.issparse(old):
        given = given.toarray()
    value: Any = given if sparse.issparse(given) else _dense(name, given)
    if value.ndim != old.ndim:
        raise ValueError(f"`data` for `{name}` has shape {value.shape}, but the model's has shape {old.shape}.")
    if not np.isfinite(_entries(value)).all():
        # Where the fitted data hold infinities, they mean something, such as a row that is not censored.
        is_invalid = np.isnan if np.isinf(_entries(old)).any() else lambda entries: ~np.isfinite(entries)
        if (invalid := is_invalid(_entries(value))).any():
            places = np.transpose(value.tocoo().coords)[invalid] if sparse.issparse(value) else np.argwhere(invalid)
            raise ValueError(
                f"`data` for `{name}` holds NaN or infinity, or is masked or missing, at position "
                f"{places[0].tolist()}. Drop or fill in those rows."
            )
    return value


def _entries(value: Any) -> Array:
    return value.tocoo().data if sparse.issparse(value) else value


def _dense(name: str, given: Any) -> Array:
    """Masked and missing values become NaN. NumPy would also make numbers of text and dates, which are refused."""
    try:
        masked = np.ma.asarray(given if isinstance(given, np.ndarray | list | tuple) else np.asarray(given))
    except ValueError as error:
        raise ValueError(f"`data` for `{name}` must be an array of numbers: {error}") from None
    value, is_missing = np.asarray(masked.data), np.ma.getmask(masked)
    if value.dtype == object:
        value = np.where(is_missing | pd.isna(value), np.nan, value)
        if all(issubclass(kind, Number | np.bool_) for kind in set(map(type, value.flat))):
            value = value.astype(float)
    if value.dtype.kind not in "biuf":
        raise ValueError(
            f"`data` for `{name}` must be numbers, not values such as {value.ravel()[:3].tolist()}. "
            "Encode categories and dates as the model expects them."
        )
    return np.where(is_missing, np.nan, value) if is_missing.any() else value


def in_dtype_of(name: str, given: Any, old: Any) -> Any:
    """As `as_numbers`, for a graph that stays as it was built."""
    value = as_numbers(name, given, old)
    if old.dtype.kind != "f" and not holds(old.dtype, value):
        raise ValueError(
            f"`data` for `{name}` must be whole numbers of type {old.dtype}, as the model was built on. "
            "Unless it is an index, build the model on floats."
        )
    cast = value.astype(old.dtype, copy=False)
    return type(old)(cast) if sparse.issparse(old) else cast
