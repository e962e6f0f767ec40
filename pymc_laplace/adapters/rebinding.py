"""A copy of a model on other values of its `pm.Data`, for one fit."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.compile.sharedvalue import SharedVariable

from pymc_laplace.adapters.tables import along, in_dtype_of, labels_of
from pymc_laplace.density.copying import private_copy
from pymc_laplace.result.alignment import Axis, is_positions, label_order, reordered
from pymc_laplace.result.groups import coordinate, group_of
from pymc_laplace.support.arrays import Array


def rebound(model: pm.Model, data: Mapping[str, Any]) -> pm.Model:
    model = private_copy(model)
    reader = _Reader(model, data)
    set_values(model, {name: reader.read(name, given) for name, given in data.items()})
    model.coords.update({dim: tuple(labels) for dim, labels in reader.labels.items()})
    return model


def dims_of(model: pm.Model, name: str) -> list[Any]:
    """Those of a `pm.Data`. If it has none, those of the variable that it is the observations of."""
    owners = [name, *(rv.name for rv in model.observed_RVs if _is_observed_as(model, rv, name))]
    return next((list(dims) for owner in owners if (dims := model.named_vars_to_dims.get(owner))), [])


def _is_observed_as(model: pm.Model, rv: Any, name: str) -> bool:
    """Itself, or cast to another type."""
    value = model.rvs_to_values[rv]
    is_cast = value.owner and hasattr(getattr(value.owner.op, "scalar_op", None), "o_type")
    return (value.owner.inputs[0] if is_cast else value) is model[name]


def set_values(model: pm.Model, values: Mapping[str, Array]) -> None:
    """A dim whose length changes loses its labels."""
    lengths: dict[str, tuple[int, str]] = {}
    for name, value in values.items():
        model[name].set_value(value, borrow=True)
        for dim, length in zip(dims_of(model, name), value.shape, strict=False):
            if dim and (first := lengths.setdefault(dim, (length, name)))[0] != length:
                raise ValueError(
                    f"`data` gives the dimension {dim!r} two lengths: {first[0]} in `{first[1]}`, {length} in `{name}`."
                )
    for dim, (length, _) in lengths.items():
        if (labels := model.coords.get(dim)) is not None and len(labels) != length:
            model.coords[dim] = None
        if isinstance(model.dim_lengths[dim], SharedVariable):
            model.dim_lengths[dim].set_value(length)


def stored_values(model: pm.Model, idata: xr.DataTree, names: list[str]) -> dict[str, xr.DataArray]:
    """What a result holds of those `pm.Data`."""
    constant, observed = (group_of(idata, name) for name in ("constant_data", "observed_data"))
    found = {}
    for name in set(names).intersection(variable.name for variable in model.data_vars):
        outcomes = [rv.name for rv in model.observed_RVs if rv.name in observed and _is_observed_as(model, rv, name)]
        if name in constant or outcomes:
            found[name] = constant[name] if name in constant else observed[outcomes[0]]
    return found


class _Reader:
    """Rows keep the order of the first data that label them. Any axis that the model fixes takes the model's order."""

    def __init__(self, model: pm.Model, data: Mapping[str, Any]) -> None:
        staying = [x.name for x in model.free_RVs + model.data_vars if x.name not in data]
        self._model, self._fixed = model, {dim for name in staying for dim in model.named_vars_to_dims.get(name, ())}
        self.labels: dict[str, pd.Index] = {}

    def read(self, name: str, given: Any) -> Array:
        dims = dims_of(self._model, name)
        given = along(dims, given)
        value = in_dtype_of(name, given, self._model[name].get_value(borrow=True))
        for position, (dim, labels) in enumerate(zip(dims, labels_of(given, value.ndim), strict=False)):
            if not dim or labels is None or is_positions(labels):
                continue
            if (
                position or labels.dtype.kind not in "iu" or isinstance(given, xr.DataArray)
            ):  # pandas numbers rows itself
                wanted = Axis(dim, self._wanted(dim, labels, position))
                value = reordered(value, position, labels, wanted, f"`data` for `{name}`")
        return value

    def _wanted(self, dim: str, labels: pd.Index, position: int) -> pd.Index:
        if dim not in self.labels:
            own = self._model.coords.get(dim)
            own = labels if own is None else coordinate(dim, own).to_index()
            is_same = label_order(labels, own) is not None
            is_kept = (dim in self._fixed or position) and (is_same or len(own) == len(labels))
            self.labels[dim] = own if is_kept else labels
        return self.labels[dim]
