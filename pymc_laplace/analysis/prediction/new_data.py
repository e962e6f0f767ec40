"""New values for a model's `pm.Data`, from NumPy, pandas or xarray, as plain arrays in the model's layout."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from pymc_laplace.adapters.tables import along, as_numbers, labels_of
from pymc_laplace.errors import quoted
from pymc_laplace.result.alignment import Axis, as_text, is_positions, label_order, reordered
from pymc_laplace.result.groups import coordinate
from pymc_laplace.support.arrays import Array


class NewData:
    """The data for one prediction of `target`, which is computed from the variables in `inputs`."""

    def __init__(
        self, model: Any, target: str, inputs: Collection[Any], data: Mapping[str, Any], coords: Mapping[str, Any]
    ) -> None:
        self._model, self._target = model, target
        self._parameters = [rv.name for rv in model.free_RVs if rv in inputs]
        self._used = [variable.name for variable in model.data_vars if variable in inputs]
        self._fitted = self._dims_of(self._parameters)
        self._kept = self._fitted | self._dims_of([name for name in self._used if name not in data])
        self.lengths: dict[str, int] = {}
        """Of the dims that the new data have, and of those with new groups."""
        self._labels = {dim: _index(dim, labels) for dim, labels in coords.items()}
        self._grown = new_places(model, coords)
        self.lengths |= {dim: len(self._labels[dim]) for dim in self._grown}
        self._require_fitted_labels()
        self.values = {name: self._read(name, given) for name, given in data.items()}

    def coords(self) -> dict[str, Any]:
        """Labels for the prediction. The model's own no longer apply to rows that were replaced."""
        replaced = [dim for dim in self._dims(self._target) if self.values and dim not in self._kept][:1]
        return {dim: labels for dim, labels in self._model.coords.items() if dim not in replaced} | self._labels

    def _dims(self, name: str) -> list[Any]:
        return list(self._model.named_vars_to_dims.get(name, ()))

    def _dims_of(self, names: Sequence[str]) -> set[str]:
        return {dim for name in names for dim in self._dims(name) if dim}

    def _model_labels(self, dim: str) -> pd.Index:
        return self._labels[dim] if dim in self._grown else _fitted_labels(self._model, dim)

    def _require_fitted_labels(self) -> None:
        for dim in self._fitted.intersection(self._labels):
            order = label_order(self._labels[dim], self._model_labels(dim))
            if self._model.coords.get(dim) is not None and (order is None or (np.diff(order) < 0).any()):
                raise ValueError(
                    f"`coords` cannot change the labels of {dim!r}, along which parameters were fitted. For new "
                    "groups, give all the fitted labels and the new ones, each once."
                )

    def _read(self, name: str, given: Any) -> Any:
        old, dims = self._model[name].get_value(borrow=True), self._dims(name)
        given = along(dims, given)
        value = as_numbers(name, given, old)
        for position, (dim, labels) in enumerate(zip(dims, labels_of(given, value.ndim), strict=False)):
            if dim:
                self._set_length(dim, value.shape[position], name)
            if dim and labels is not None:
                value = self._in_order(name, value, position, Axis(dim, labels), isinstance(given, xr.DataArray))
        return type(old)(value) if sparse.issparse(old) else value

    def _set_length(self, dim: str, length: int, name: str) -> None:
        if self.lengths.setdefault(dim, length) != length:
            raise ValueError(
                f"`data` gives the dimension {dim!r} two lengths, {self.lengths[dim]} and {length} (in `{name}`)."
            )
        if dim in self._fitted and length != (fitted := len(self._model_labels(dim))):
            names = [parameter for parameter in self._parameters if dim in self._dims(parameter)]
            raise ValueError(
                f"`data` has length {length} along {dim!r}, but {quoted(names)} were fitted with {fitted}. "
                "For new groups, give their labels in `coords`, with the fitted ones."
            )

    def _in_order(self, name: str, value: Array, position: int, axis: Axis, is_xarray: bool) -> Array:
        """Rows keep the order that they came in, unless other data fix it. Any other axis takes the model's."""
        dim, labels = axis
        is_rows = self._holds_rows(dim)
        if not is_xarray and (is_positions(labels) or (is_rows and labels.dtype.kind in "iu")):
            return value  # pandas numbers rows by itself, and keeps those numbers through sorting and filtering
        if (wanted := self._labels.get(dim)) is None:
            wanted = self._model_labels(dim)
            may_be_new = dim not in self._kept and dim in self._dims(self._target)
            if (is_rows and dim not in self._kept) or (may_be_new and label_order(labels, wanted) is None):
                wanted = self._labels[dim] = labels
        if is_rows and label_order(labels, wanted) is None:
            return value
        return reordered(value, position, labels, Axis(dim, wanted), f"`data` for `{name}`")

    def _holds_rows(self, dim: str) -> bool:
        """Whether the dim comes first in all data that have it, and in the target after the parameters' dims."""
        first = next((own for own in self._dims(self._target) if own not in self._fitted), None)
        is_leading = not any(dim in self._dims(name)[1:] for name in self._used)
        return dim not in self._fitted and is_leading and first in (dim, None)


def new_places(model: Any, coords: Mapping[str, Any]) -> dict[str, Array]:
    """For each of the parameters' dims that `coords` adds groups to, where its fitted groups now stand."""
    fitted_dims = {dim for rv in model.free_RVs for dim in model.named_vars_to_dims.get(rv.name, ())}
    found: dict[str, Array] = {}
    for dim in fitted_dims.intersection(coords):
        old, new = as_text(_fitted_labels(model, dim)), as_text(_index(dim, coords[dim]))
        if len(new) > len(old) and new.is_unique:
            places = np.arange(len(old)) if model.coords.get(dim) is None else new.get_indexer(old)
            found |= {dim: places} if (places >= 0).all() else {}
    return found


def _fitted_labels(model: Any, dim: str) -> pd.Index:
    labels = model.coords.get(dim)
    return pd.RangeIndex(int(model.dim_lengths[dim].eval())) if labels is None else _index(dim, labels)


def _index(dim: str, labels: Any) -> pd.Index:
    return coordinate(dim, labels).to_index()
