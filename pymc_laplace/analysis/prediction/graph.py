"""A prediction from the model's own graph."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pymc_laplace.adapters.tables import require_data
from pymc_laplace.analysis.fitted import Fitted
from pymc_laplace.analysis.prediction.new_data import NewData, new_places
from pymc_laplace.analysis.rows import Rows
from pymc_laplace.density.new_groups import NewGroups
from pymc_laplace.density.predictive import Predictand
from pymc_laplace.options import names_among, require_choice
from pymc_laplace.result.alignment import Axis
from pymc_laplace.result.groups import dataset, dim_names
from pymc_laplace.support.arrays import Array, Shape


class GraphPrediction:
    """`quantity` has its axes reversed. `shape` is the user's, and may repeat the quantity along some axes."""

    def __init__(
        self,
        fitted: Fitted,
        name: str,
        data: Any,
        coords: Mapping[str, Any],
        rng: np.random.Generator,
    ) -> None:
        model = self._model = fitted.model
        _check_arguments(model, name, data)
        target = Predictand(fitted.graphs, name)
        groups = NewGroups(fitted.graphs, target, new_places(model, coords))
        new = self._new = NewData(model, name, groups.free | groups.data, data, coords)
        draws = fitted.draws([rv.name for rv in model.free_RVs if rv in groups.free], f"`{name}`")
        lowered = target.lowered(groups.extended(draws, new.values, new.lengths, rng), new.values, new.lengths)
        groups.require_fitted_unchanged(lowered)
        self._name, self._data, self.quantity = name, data, lowered.quantity
        self._is_outcome = model[name] in model.observed_RVs
        self.shape = self._outcome_shape(fitted) if self._is_outcome else self.quantity.shape[::-1]
        self.axes = self._axes(coords)

    def _outcome_shape(self, fitted: Fitted) -> Shape:
        """With the outcome's axes that its parameters do not vary on, where their lengths are known."""
        model, new, own = self._model, self._new, self.quantity.shape[::-1]
        lengths: Shape = fitted.observations[self._name].shape if self._name in fitted.observations else ()
        if not all(data in model.named_vars_to_dims for data in new.values):  # there is no telling which axes changed
            lengths = (1,) * len(lengths)
        if dims := model.named_vars_to_dims.get(self._name):
            lengths = tuple(new.lengths.get(dim, length) for dim, length in zip(dims, lengths, strict=False))
        elif new.values:
            lengths = ()
        lengths += (1,) * (len(own) - len(lengths))
        return tuple(length if size == 1 else size for size, length in zip(own, lengths, strict=False))

    def _axes(self, coords: Mapping[str, Any]) -> list[Axis]:
        own = dim_names(self._name, self._model.named_vars_to_dims.get(self._name, ()), len(self.shape))
        for dim, length in zip(own, self.shape, strict=True):
            if dim in coords and len(coords[dim]) != length:
                raise ValueError(
                    f"`coords` for {dim!r} has {len(coords[dim])} labels, but the prediction has {length}."
                )
        names_among("coords", list(coords), [*self._model.coords, *own])
        empty = dataset({"": np.broadcast_to(0, self.shape)}, {"": own}, self._new.coords())[""]
        return [Axis(dim, empty.get_index(dim)) for dim in own]

    def rows(self, columns: Mapping[str, Any]) -> Rows:
        """`columns` are the fitted data, by name."""
        if not self.shape:
            raise ValueError(f"`weights` and `by` need rows, but `{self._name}` is a single number.")
        tables = (given for given in self._data.values() if isinstance(given, pd.Series | pd.DataFrame))
        dim, labels = self.axes[0]
        index = next((table.index for table in tables if len(table) == len(labels)), None)
        if index is None and self._new.coords().get(dim) is not None and labels.dtype.kind not in "iu":
            index = labels
        return Rows(len(labels), {**columns, **self._new.values}, index)

    def require_finite(self, means: Array) -> None:
        if self._is_outcome and not np.isfinite(means).all():
            raise ValueError(
                f"The expected value of `{self._name}` at position {np.argwhere(~np.isfinite(means))[0].tolist()} is "
                "infinite or cannot be computed accurately, for some of the draws. "
                "Use `pm.sample_posterior_predictive`."
            )


def _check_arguments(model: Any, var_name: str, data: Any) -> None:
    require_choice("var_name", var_name, [v.name for v in model.deterministics + model.basic_RVs])
    require_data(data, known := [variable.name for variable in model.data_vars])
    names_among("data", list(data), known)
