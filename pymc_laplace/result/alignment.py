"""Labelled arrays read by their dims and labels, whatever order those are in."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from pymc_laplace.errors import quoted
from pymc_laplace.result.groups import dataset
from pymc_laplace.support.arrays import SAMPLE_DIMS, Array, Shape


class Axis(NamedTuple):
    dim: str
    labels: pd.Index


def axes_of(array: xr.DataArray) -> list[Axis]:
    """All but the axes that run over draws."""
    sampled = _sample_dims(array)
    return [Axis(str(dim), array.get_index(dim)) for dim in array.dims if dim not in sampled]


def model_axes(model: Any, name: str, shape: Shape) -> list[Axis]:
    """The axes that a result gives to one of the model's variables."""
    return axes_of(dataset({name: np.broadcast_to(0, shape)}, model.named_vars_to_dims, model.coords)[name])


def sample_shape(posterior: xr.Dataset) -> Shape:
    """The numbers of chains and of draws, as `aligned` lays them out."""
    return (1, 1, *(posterior.sizes[dim] for dim in _sample_dims(posterior)))[-2:]


def _sample_dims(array: xr.DataArray | xr.Dataset) -> list[Any]:
    """`chain` and `draw`, or whichever of them a selection has left, or the dim that stacks them."""
    present = [name for name in SAMPLE_DIMS if name in array.dims or name in array.coords]
    return list(dict.fromkeys(dim for name in present for dim in ([name] if name in array.dims else array[name].dims)))


def aligned(array: xr.DataArray, axes: Sequence[Axis], what: str) -> Array:
    """The values, with shape (chains, draws, ...) and the rest laid out as `axes`. `what` names them in errors."""
    sampled, own = _sample_dims(array), axes_of(array)
    order = axis_order([axis.dim for axis in own], [axis.dim for axis in axes])
    shape, expected = tuple(len(own[k].labels) for k in order), tuple(len(axis.labels) for axis in axes)
    if shape != expected:
        raise ValueError(
            f"{what} has shape {shape} where {expected} is expected, along {quoted([axis.dim for axis in axes])}. "
            "Pass the run of this model, with all its elements."
        )
    rest = [position for position, dim in enumerate(array.dims) if dim not in sampled]
    values = array.to_numpy().transpose([*map(array.dims.index, sampled), *(rest[k] for k in order)])
    values = values.reshape((1,) * (2 - len(sampled)) + values.shape)
    for position, (k, axis) in enumerate(zip(order, axes, strict=True), start=2):
        values = reordered(values, position, own[k].labels, axis, what)
    return values


def pooled_draws(draws: xr.DataArray, axes: Sequence[Axis]) -> Array:
    """A variable's draws from all chains, laid out as `axes`."""
    name, values = draws.name, aligned(draws, axes, f"`{draws.name}` in `idata`")
    count = values.shape[0] * values.shape[1]
    if not count or np.isnan(values).any():
        raise ValueError(f"`{name}` in `idata` has no draws, or some that are NaN. Select draws with `sel` or `isel`.")
    return values.reshape(count, *values.shape[2:])


def axis_order(given: Sequence[Any], wanted: Sequence[Any]) -> list[int]:
    """The transposition that puts each dim in its wanted place. Other dims fill the gaps, in their own order."""
    if len(given) != len(wanted) or len(set(given)) < len(given):
        return list(range(len(given)))
    places = {wanted.index(dim): position for position, dim in enumerate(given) if dim in wanted}
    others = (position for position, dim in enumerate(given) if dim not in wanted)
    return [places[place] if place in places else next(others) for place in range(len(wanted))]


def label_order(given: pd.Index, wanted: pd.Index) -> Array | None:
    """The position in `given` of each wanted label, if the two hold the same labels."""
    if len(given) != len(wanted):
        return None
    if given.equals(wanted):
        return np.arange(len(given))
    given, wanted = as_text(given), as_text(wanted)  # a saved result holds dates and the like as text
    if given.equals(wanted):
        return np.arange(len(given))
    if not (given.is_unique and wanted.is_unique):
        return None
    order = given.get_indexer(wanted)
    return order if (order >= 0).all() else None


def as_text(labels: pd.Index) -> pd.Index:
    return pd.Index(list(map(str, labels)), dtype=object)


def is_positions(labels: pd.Index) -> bool:
    """Whether the labels are 0, 1, 2 and so on, which an axis gets for want of any."""
    return labels.equals(pd.RangeIndex(len(labels)))


def reordered(values: Array, position: int, given: pd.Index, wanted: Axis, what: str) -> Array:
    """`values`, with one axis in the wanted order. If either side has no labels, that axis stays as it is."""
    if (order := label_order(given, wanted.labels)) is not None:
        return values if (np.diff(order) > 0).all() else values.take(order, position)
    if is_positions(given) or (is_positions(wanted.labels) and given.is_unique):
        return values
    raise ValueError(
        f"{what} has the labels {quoted(list(as_text(given)))} along {wanted.dim!r}, where "
        f"{quoted(list(as_text(wanted.labels)))} are expected. Give it those labels, in any order, or none."
    )
