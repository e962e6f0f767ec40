"""Arrays as xarray Datasets with a model's dims and coords, laid out as `pm.sample` does.

ArviZ's converters are not used, since importing them takes longer than most fits.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_laplace.arrays import Array

SAMPLE_DIMS = ("chain", "draw")


def plain_labels(labels: Sequence[Any]) -> Array:
    """Labels in a type that netCDF and Zarr can store."""
    values = np.asarray(pd.Index(list(labels), tupleize_cols=False))
    return np.array([str(label) for label in values]) if values.dtype == object else values


def dataset(
    arrays: Mapping[str, Array],
    dims: Mapping[str, Sequence[str | None]],
    coords: Mapping[str, Sequence[Any] | None],
    leading: Sequence[str] = (),
    attrs: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    variables, labels = {}, {}
    for name, array in arrays.items():
        named = [*dims.get(name, ()), *[None] * array.ndim][: array.ndim - len(leading)]
        own = [*leading, *(dim or f"{name}_dim_{axis}" for axis, dim in enumerate(named))]
        variables[name] = xr.Variable(own, array)
        for dim, length in zip(own, array.shape, strict=True):
            if dim not in labels:
                given = coords.get(dim)
                labels[dim] = plain_labels(given) if given is not None and len(given) == length else np.arange(length)
    return xr.Dataset(variables, labels, attrs)
