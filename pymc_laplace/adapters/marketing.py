"""pymc-marketing's models, whose plots, optimiser, `save` and `load` read what its own `fit` adds to a result."""

import copy
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import pandas as pd
import xarray as xr

from pymc_laplace.adapters.host import Host
from pymc_laplace.errors import LaplaceError

_BEFORE_A_FIT = ("prior", "prior_predictive")


class MarketingHost(Host):
    def __init__(self, given: Any) -> None:
        if not hasattr(given, "model"):
            raise LaplaceError(f"This {type(given).__name__} has no data yet. Call its `build_model` first.")
        if getattr(given, "_target_is_placeholder", False):
            raise LaplaceError("This model was built without `y`, on a placeholder. Call `build_model(X, y)` first.")
        super().__init__(given.model, given)

    @property
    def columns(self) -> Mapping[str, Any]:
        table = getattr(self.given, "data", None) if not hasattr(self.given, "xarray_dataset") else None
        return table if isinstance(table, pd.DataFrame) else super().columns

    def finished(self, result: xr.DataTree) -> xr.DataTree:
        """The library's methods write to their model, so they are called on a copy."""
        twin = copy.copy(self.given)
        earlier, twin.idata = twin.idata, result
        for name in earlier.children.keys() & _BEFORE_A_FIT if earlier else ():
            result[name] = earlier[name].to_dataset()
        result["posterior"].attrs["pymc_marketing_version"] = version("pymc-marketing")
        result["fit_data"] = _fit_data(twin)
        twin.set_idata_attrs(result)
        if (costs := getattr(twin, "_cost_per_unit_input", None)) is not None:
            twin.set_cost_per_unit(costs)
        return result


def _fit_data(model: Any) -> xr.Dataset:
    """What `load` rebuilds the model from. A media-mix model keeps its table, but its outcome only as a grid."""
    if not hasattr(model, "xarray_dataset"):
        found = model.create_fit_data_group()
        return model.create_fit_data(model.X, model.y) if found is None else found
    if not isinstance(table := model.X, pd.DataFrame):
        return model.create_fit_data(model.xarray_dataset)
    places = {"date": pd.to_datetime(table[model.date_column])} | {dim: table[dim] for dim in model.dims}
    outcome = model.xarray_dataset["_target"].sel({dim: xr.Variable("row", list(x)) for dim, x in places.items()})
    return model.create_fit_data(table, outcome.to_numpy())
