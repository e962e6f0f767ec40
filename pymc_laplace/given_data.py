"""A fit's `data` argument."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.compile.sharedvalue import SharedVariable

from pymc_laplace.adapters.host import Host
from pymc_laplace.adapters.rebinding import dims_of, rebound
from pymc_laplace.adapters.tables import require_data
from pymc_laplace.options import Options, require_choice
from pymc_laplace.sharded.rounds import InMemory, ShardedFit
from pymc_laplace.sharded.shards import in_model_order, is_sharded


def checked_data(host: Host, data: Any) -> dict[str, Any]:
    """By name."""
    if isinstance(data, Mapping) and data and type(host) is not Host:
        raise TypeError("`data` is for PyMC models. Build a model of Bambi or pymc-marketing on the data instead.")
    known = [variable.name for variable in host.model.data_vars if isinstance(variable, SharedVariable)]
    require_data({} if data is None else data, known)
    named = {str(getattr(key, "name", key)): value for key, value in (data or {}).items()}
    for name in named:
        require_choice("data", name, known)
    return named


def fit_to_data(
    model: pm.Model, data: dict[str, Any], options: Options, stores_all: bool, fit: InMemory, rng: np.random.Generator
) -> xr.DataTree:
    """With `stores_all`, the user named no variables, so those that depend on sharded rows are left out."""
    sharded = _sharded_among(model, data)
    in_memory = {name: value for name, value in data.items() if name not in sharded}
    model = rebound(model, in_memory)
    if sharded:
        prepared = ShardedFit(model, sharded, fit)
        names = [name for name in options.var_names if not (stores_all and name in prepared.by_row)]
        result = prepared.run(replace(options, var_names=names), rng)
    else:
        result = fit(model, options)
    result["laplace"].attrs["data"] = json.dumps(list(in_memory))
    return result


def _sharded_among(model: pm.Model, data: dict[str, Any]) -> dict[str, Any]:
    """Dask collections; and beside those, any array that has the same rows."""

    lazy = [name for name, value in data.items() if is_sharded(value)]
    joining = [name for name in data if name not in lazy and any(_shares_rows(model, data, name, x) for x in lazy)]
    return {name: in_model_order(name, data[name], dims_of(model, name), model.coords) for name in lazy + joining}


def _shares_rows(model: pm.Model, data: dict[str, Any], name: str, lazy: str) -> bool:
    """By their dims; or without those, if they were equally long and are no longer just as they were."""
    dims = {next(iter(dims_of(model, own)), None) for own in (name, lazy)}
    if None not in dims:
        return len(dims) == 1
    old, old_lazy = (model[own].get_value(borrow=True).shape[:1] for own in (name, lazy))
    new = np.shape(data[name])[:1]
    return old == old_lazy and (new != old or (hasattr(data[lazy], "chunks") and new == data[lazy].shape[:1]))
