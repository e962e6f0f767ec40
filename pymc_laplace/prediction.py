"""Posterior summaries of a Deterministic or an expected value, at new data."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal, get_args

import numpy as np
import pymc as pm
import xarray as xr

from pymc_laplace import summaries
from pymc_laplace.arrays import Array
from pymc_laplace.datasets import dataset
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.graphs import ModelGraphs
from pymc_laplace.density.predictive import Quantity, quantity
from pymc_laplace.fingerprint import require_same_model
from pymc_laplace.options import names_among, require_choice, resolve_model
from pymc_laplace.tape import bounds
from pymc_laplace.tape import primitives as prim

PredictionMethod = Literal["auto", "quadrature", "probit", "draws"]


def predict(
    idata: xr.DataTree,
    var_name: str,
    data: Mapping[str, Any] | None = None,
    *,
    method: PredictionMethod = "auto",
    model: pm.Model | None = None,
    coords: Mapping[str, Sequence[Any]] | None = None,
    prob: float = 0.89,
) -> xr.Dataset:
    """Summarise a Deterministic, or an observed variable's expected value, at new data.

    Parameters
    ----------
    idata : xarray.DataTree
        A result of :func:`fit_laplace`.
    var_name : str
        A Deterministic or an observed variable. A Categorical gives each category's probability.
    data : dict, optional
        New values for the model's :func:`pymc.Data`, by name. The model keeps its own.
    method : {"auto", "quadrature", "probit", "draws"}
        ``"quadrature"`` integrates the link against a Gaussian with the linear predictor's posterior moments.
        ``"probit"`` takes the mean of a logistic link from the probit shortcut. ``"draws"`` works for anything.
        ``"auto"`` takes quadrature if, on a probe of ordinary and extreme rows, its mean is within 0.02 posterior
        sds of the draws' (0.003 for a probability).
    model : pymc.Model, optional
        The model that was fitted. By default, the enclosing one.
    coords : dict, optional
        Labels for the dimensions of the new data.
    prob : float
        The probability of the equal-tailed interval.

    Returns
    -------
    xarray.Dataset
        ``mean``, ``sd``, ``lower`` and ``upper``, with the method used in ``attrs``.

    References
    ----------
    Bishop (2006), Pattern Recognition and Machine Learning, equations 4.149 to 4.155.
    """
    model, data = resolve_model(model), {} if data is None else data
    _check_arguments(model, var_name, data, method, prob)
    graphs = ModelGraphs(model)
    require_same_model(idata, BoundModel(graphs))
    stored = (idata["posterior"][rv.name] for rv in model.free_RVs if rv.name in idata["posterior"].data_vars)
    posterior = {str(draws.name): _pooled(draws) for draws in stored}
    found = quantity(graphs, var_name, data, posterior)
    used, summarise, depth = _choose(found, var_name, method, np.array([1 - prob, 1 + prob]) / 2)
    summary = summaries.in_blocks(summarise, found.output, depth)
    return _labelled(summary, model, var_name, data, coords or {}).assign_attrs(method=used, prob=prob)


def _check_arguments(model: pm.Model, var_name: str, data: Any, method: str, prob: float) -> None:
    require_choice("var_name", var_name, [v.name for v in model.deterministics + model.basic_RVs])
    require_choice("method", method, get_args(PredictionMethod))
    if not isinstance(data, Mapping):
        raise TypeError(f"`data` must be a dict from the names of `pm.Data` to values, not {type(data).__name__}.")
    if data and not model.data_vars:
        raise ValueError(f"`data` got {list(data)}, but the model has no `pm.Data`. Wrap its predictors in `pm.Data`.")
    names_among("data", list(data), [variable.name for variable in model.data_vars])
    if not 0 < prob < 1:
        raise ValueError(f"`prob` must lie between 0 and 1, not {prob!r}.")


def _pooled(draws: Any) -> Array:
    values = draws.transpose("chain", "draw", ...).to_numpy()
    return values.reshape(-1, *values.shape[2:])


def _choose(found: Quantity, name: str, method: str, tails: Array) -> tuple[str, summaries.Summariser, int]:
    """The method, its summariser, and how many values it holds for each element."""
    by_draws = "draws", partial(summaries.by_draws, found, tails), len(found.draws[0]) if found.draws else 1
    predictor = None if method == "draws" else found.predictor()
    if predictor is None:
        if method in ("auto", "draws"):
            return by_draws
        raise ValueError(f'`method={method!r}` needs `{name}` to be a function of one linear predictor. Use "draws".')
    if method == "probit" and not (found.output.primitive is prim.SIGMOID and found.output.args[0] is predictor.output):
        raise ValueError(f'`method="probit"` needs `{name}` to be a logistic function. Use "quadrature".')
    moments = summaries.Moments(predictor)
    quadrature = partial(summaries.by_quadrature, found.output, moments, tails, method == "probit")
    low, high = bounds(found.output)
    if method == "auto" and not summaries.agrees(quadrature, by_draws[1], moments, 0 <= low <= high <= 1):
        return by_draws
    return "quadrature" if method == "auto" else method, quadrature, 32


def _labelled(
    summary: Array, model: pm.Model, name: str, data: Mapping[str, Any], coords: Mapping[str, Sequence[Any]]
) -> xr.Dataset:
    """With new data, the model's own labels for the rows no longer apply."""
    dims, shape = model.named_vars_to_dims.get(name, ()), summary.shape[:0:-1]
    own = [dim or f"{name}_dim_{axis}" for axis, dim in enumerate([*dims, *[None] * len(shape)][: len(shape)])]
    for dim, length in zip(own, shape, strict=True):
        if dim in coords and len(coords[dim]) != length:
            raise ValueError(f"`coords` for {dim!r} has {len(coords[dim])} labels, but the prediction has {length}.")
    names_among("coords", list(coords), [*model.coords, *own])
    kept = {dim: labels for dim, labels in model.coords.items() if not data or dim not in own[:1]}
    arrays = {key: values.T for key, values in zip(("mean", "sd", "lower", "upper"), summary, strict=True)}
    return dataset(arrays, dict.fromkeys(arrays, own), kept | dict(coords))
