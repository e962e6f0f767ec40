"""Arrays as xarray Datasets with a model's dims and coords, laid out as `pm.sample` does.

ArviZ's converters are not used, since importing them takes longer than most fits.
"""

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_laplace.support.arrays import Array, Shape

logger = logging.getLogger("pymc_laplace")


def coordinate(dim: str, labels: Sequence[Any]) -> xr.Variable:
    """Labels that netCDF and Zarr have no type for, such as dates and periods, stay objects and are saved as text."""
    is_plain = isinstance(labels, pd.Index) and labels.dtype.kind in "iuf"
    values = np.asarray(labels if is_plain else pd.Index(list(labels), tupleize_cols=False))
    if values.dtype != object:
        return xr.Variable(dim, values)
    text = np.array([str(label) for label in values], str)
    if any(isinstance(label, str | bytes | tuple) for label in values):
        return xr.Variable(dim, text)
    return xr.IndexVariable(dim, pd.Index(values, dtype=object), encoding={"dtype": text.dtype})


def group_of(result: xr.DataTree, name: str) -> xr.Dataset:
    """Empty if the result lacks it."""
    return result[name].to_dataset() if name in result.children else xr.Dataset()


def dim_names(name: str, dims: Sequence[str | None], ndim: int, taken: Collection[str] = ()) -> list[str]:
    """An axis without a dim gets PyMC's default name, with underscores added while that is taken."""
    names = []
    for axis, dim in enumerate([*dims, *[None] * ndim][:ndim]):
        default = f"{name}_dim_{axis}"
        while default in taken:
            default += "_"
        names.append(dim or default)
    return names


def dataset(
    arrays: Mapping[str, Array],
    dims: Mapping[str, Sequence[str | None]],
    coords: Mapping[str, Sequence[Any] | None],
    leading: Sequence[str] = (),
    attrs: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    shapes = {name: array.shape[len(leading) :] for name, array in arrays.items()}
    fitting, taken = _fitting_dims(shapes, dims, coords), {*arrays, *coords}
    variables = {
        name: xr.Variable([*leading, *dim_names(name, fitting[name], len(shapes[name]), taken)], array)
        for name, array in arrays.items()
    }
    sizes = {str(dim): size for variable in variables.values() for dim, size in variable.sizes.items()}
    labels = {
        dim: coordinate(dim, given)
        if (given := coords.get(dim)) is not None and len(given) == size
        else np.arange(size)
        for dim, size in sizes.items()
    }
    return xr.Dataset(variables, labels, attrs)


def _fitting_dims(
    shapes: Mapping[str, Shape], dims: Mapping[str, Sequence[str | None]], coords: Mapping[str, Sequence[Any] | None]
) -> dict[str, list[str | None]]:
    """PyMC lets arrays of different lengths name one dim. It goes to those as long as its labels, or to the first."""
    axes = {name: list(zip(dims.get(name, ()), shape, strict=False)) for name, shape in shapes.items()}
    lengths: dict[str, int] = {}
    for dim, length in (axis for own in axes.values() for axis in own):
        if dim and (dim not in lengths or ((labels := coords.get(dim)) is not None and len(labels) == length)):
            lengths[dim] = length
    fitting: dict[str, list[str | None]] = {name: [] for name in shapes}
    for name, own in axes.items():
        for dim, length in own:
            if dim and length != lengths[dim]:
                logger.warning(
                    f"`{name}` has length {length} along {dim!r}, which has length {lengths[dim]}. "
                    "That axis is stored without labels, under a name of its own."
                )
                dim = None
            fitting[name].append(dim)
    return fitting
