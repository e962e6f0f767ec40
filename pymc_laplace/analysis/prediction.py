"""Posterior summaries of a Deterministic or an expected value, at new data."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal, get_args

import numpy as np
import pymc as pm
import xarray as xr

from pymc_laplace.analysis import summaries
from pymc_laplace.analysis.new_data import NewData
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.graphs import ModelGraphs
from pymc_laplace.density.predictive import Predictand
from pymc_laplace.density.quantity import Quantity
from pymc_laplace.errors import quoted
from pymc_laplace.options import names_among, require_choice, resolve_model
from pymc_laplace.result.alignment import pooled_draws
from pymc_laplace.result.fingerprint import require_same_model
from pymc_laplace.result.groups import dataset, dim_names
from pymc_laplace.support.arrays import Array, Shape
from pymc_laplace.support.memory import explaining_memory_errors

PredictionMethod = Literal["auto", "quadrature", "probit", "draws"]


@explaining_memory_errors("Predict fewer rows at a time.")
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
        New values for the model's :func:`pymc.Data`, by name. The model keeps its own. pandas and xarray objects
        are matched to the model's dims and coords by label.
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
    model, data, coords = resolve_model(model), {} if data is None else data, {} if coords is None else coords
    _check_arguments(model, var_name, data, method, prob)
    bound = BoundModel(ModelGraphs(model))
    require_same_model(idata, bound)
    target = Predictand(bound.graphs, var_name)
    new = NewData(model, var_name, {*target.free, *target.data}, data, coords)
    found = target.quantity(_draws(idata, bound, target), new.values, new.lengths)
    used, summary = _summarised(found, var_name, method, np.array([1 - prob, 1 + prob]) / 2)
    if model[var_name] in model.observed_RVs:
        _require_finite(summary[0].T, var_name)
        summary = _for_each_outcome(summary, bound, var_name, new)
    return _labelled(summary, model, var_name, new, coords).assign_attrs(method=used, prob=prob)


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


def _draws(idata: xr.DataTree, bound: BoundModel, target: Predictand) -> dict[str, Array]:
    posterior, names = idata["posterior"], [rv.name for rv in target.free]
    if absent := [name for name in names if name not in posterior.data_vars]:
        raise ValueError(
            f"`{target.name}` needs draws of {quoted(absent)}, which `idata` lacks. Fit with them in `var_names`."
        )
    shapes = [node.shape[::-1] for node in bound.outputs(names)]
    return {name: pooled_draws(posterior, bound.model, name, shape) for name, shape in zip(names, shapes, strict=True)}


def _summarised(found: Quantity, name: str, method: str, tails: Array) -> tuple[str, Array]:
    """The method that was used, and the mean, sd and interval, stacked, with the quantity's axes reversed."""
    if 0 in found.shape:
        return "draws" if method == "auto" else method, np.empty((4, *found.shape))
    used, summarise, depth = _choose(found, name, method, tails)
    return used, summaries.in_blocks(summarise, found.shape, depth)


def _choose(found: Quantity, name: str, method: str, tails: Array) -> tuple[str, summaries.Summariser, int]:
    """The method, its summariser, and how many values it holds for each element."""
    by_draws = "draws", partial(summaries.by_draws, found, tails), found.draw_count * found.width
    is_continuous = all(node.dtype == float for node in found.inputs)
    predictor = found.predictor() if method != "draws" and is_continuous else None
    if predictor is None:
        if method in ("auto", "draws"):
            return by_draws
        raise ValueError(f'`method={method!r}` needs `{name}` to be a function of one linear predictor. Use "draws".')
    if method == "probit" and not found.is_logistic_in(predictor):
        raise ValueError(f'`method="probit"` needs `{name}` to be a logistic function. Use "quadrature".')
    moments = summaries.Moments(predictor)
    quadrature = partial(summaries.by_quadrature, found, moments, tails, method == "probit")
    if method == "auto" and not summaries.agrees(quadrature, by_draws[1], moments, found.is_probability):
        return by_draws
    return "quadrature" if method == "auto" else method, quadrature, 32


def _require_finite(means: Array, name: str) -> None:
    if not np.isfinite(means).all():
        raise ValueError(
            f"The expected value of `{name}` at position {np.argwhere(~np.isfinite(means))[0].tolist()} is infinite "
            "or cannot be computed accurately, for some of the draws. Use `pm.sample_posterior_predictive`."
        )


def _for_each_outcome(summary: Array, bound: BoundModel, name: str, new: NewData) -> Array:
    """Repeat the summary along the outcome's axes that its parameters do not vary on, where their lengths are known."""
    model = bound.model
    lengths: Shape = bound.observations[name].shape if name in bound.observations else ()
    if not all(data in model.named_vars_to_dims for data in new.values):  # there is no telling which axes changed
        lengths = (1,) * len(lengths)
    if dims := model.named_vars_to_dims.get(name):
        lengths = tuple(new.lengths.get(dim, length) for dim, length in zip(dims, lengths, strict=False))
    elif new.values:
        lengths = ()
    values = summary.T
    lengths += (1,) * (values.ndim - len(lengths))
    shape = [length if own == 1 else own for own, length in zip(values.shape, lengths, strict=False)]
    return np.broadcast_to(values, shape).T.copy()


def _labelled(summary: Array, model: pm.Model, name: str, new: NewData, coords: Mapping[str, Any]) -> xr.Dataset:
    shape = summary.shape[:0:-1]
    own = dim_names(name, model.named_vars_to_dims.get(name, ()), len(shape))
    for dim, length in zip(own, shape, strict=True):
        if dim in coords and len(coords[dim]) != length:
            raise ValueError(f"`coords` for {dim!r} has {len(coords[dim])} labels, but the prediction has {length}.")
    names_among("coords", list(coords), [*model.coords, *own])
    arrays = {key: values.T for key, values in zip(("mean", "sd", "lower", "upper"), summary, strict=True)}
    if clashing := [dim for dim in own if dim in arrays]:
        raise ValueError(f"The dimension {quoted(clashing)} has the name of one of the prediction's variables.")
    return dataset(arrays, dict.fromkeys(arrays, own), new.coords())
