"""Posterior summaries of a Deterministic or an expected value, at new data."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, Literal, get_args

import numpy as np
import pymc as pm
import xarray as xr
from scipy import special

from pymc_laplace.arrays import Array, blocks
from pymc_laplace.datasets import dataset
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.graphs import ModelGraphs
from pymc_laplace.density.predictive import Quantity, quantity
from pymc_laplace.fingerprint import require_same_model
from pymc_laplace.options import names_among, require_choice, resolve_model
from pymc_laplace.tape.bounds import bounds
from pymc_laplace.tape.elementwise import apply
from pymc_laplace.tape.moves import broadcast, side_by_side
from pymc_laplace.tape.node import Node, placeholder
from pymc_laplace.tape.program import Program
from pymc_laplace.tape.slicing import RowSlicer

PredictionMethod = Literal["auto", "quadrature", "probit", "draws"]
type Rows = Array | slice
type Summariser = Callable[[Rows], Array]
"""Gives the mean, the sd and the interval's ends of some rows, stacked."""

_BLOCK_ELEMENTS = 2**20
_ORDERS = (5, 9, 20, 40, 80, 160, 320, 640, 1280)
_PROBED_ROWS = 64
_MEAN_LIMIT, _PROBABILITY_LIMIT, _SD_LIMIT, _MARGIN = 0.02, 0.003, 0.1, 0.8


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
    summary = _in_blocks(summarise, found.output, depth)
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


def _choose(found: Quantity, name: str, method: str, tails: Array) -> tuple[str, Summariser, int]:
    """The method, its summariser, and how many values it holds for each element."""
    by_draws = "draws", partial(_by_draws, found, tails), len(found.draws[0]) if found.draws else 1
    predictor = None if method == "draws" else found.predictor()
    if predictor is None:
        if method in ("auto", "draws"):
            return by_draws
        raise ValueError(f'`method={method!r}` needs `{name}` to be a function of one linear predictor. Use "draws".')
    if method == "probit" and not (found.output.kind == "Sigmoid" and found.output.args[0] is predictor.output):
        raise ValueError(f'`method="probit"` needs `{name}` to be a logistic function. Use "quadrature".')
    moments = _Moments(predictor)
    quadrature = partial(_by_quadrature, found.output, moments, tails, method == "probit")
    low, high = bounds(found.output)
    if method == "auto" and not _agrees(quadrature, by_draws[1], moments, 0 <= low <= high <= 1):
        return by_draws
    return "quadrature" if method == "auto" else method, quadrature, 32


def _in_blocks(summarise: Summariser, output: Node, depth: int) -> Array:
    rows = output.shape[-1] if output.ndim else 1
    length = max(2, _BLOCK_ELEMENTS * rows // (depth * output.size))
    parts = [summarise(block) for block in blocks(rows, length)]
    return np.concatenate(parts, axis=-1) if output.ndim else parts[0]


def _by_draws(found: Quantity, tails: Array, rows: Rows) -> Array:
    values = Program(found.inputs, [RowSlicer(rows)(found.output)])(*found.draws)[0]
    ordered = np.sort(np.moveaxis(values, 0, -1).astype(float, order="C"), axis=-1)
    ends = ordered[..., np.round(tails * (len(values) - 1)).astype(int)]
    return np.stack([ordered.mean(axis=-1), ordered.std(axis=-1), ends[..., 0], ends[..., 1]])


class _Moments:
    """An affine predictor's mean and sd, from its values at the inputs' mean and along a root of their covariance."""

    def __init__(self, found: Quantity) -> None:
        predictor = found.output
        flat = side_by_side(found.draws)
        centre = flat.mean(axis=0)
        points = centre + np.vstack([0 * centre, np.linalg.qr((flat - centre) / np.sqrt(len(flat)), mode="r")])
        parts = np.split(points, np.cumsum([node.size for node in found.inputs])[:-1], axis=1)
        arrays = [part.reshape(-1, *node.shape) for part, node in zip(parts, found.inputs, strict=True)]

        def summarise(rows: Rows) -> Array:
            values = Program(found.inputs, [RowSlicer(rows, found.inputs)(predictor)])(*arrays)[0]
            deviations = values[1:] - values[0]
            return np.stack([values[0], np.sqrt(np.einsum("i...,i...->...", deviations, deviations))])

        self.predictor, self.values = predictor, _in_blocks(summarise, predictor, len(points))


@cache
def _rule(order: int) -> tuple[Array, Array]:
    nodes, weights = special.roots_hermitenorm(order)
    return nodes[weights > 1e-40], weights[weights > 1e-40] / weights.sum()


def _by_quadrature(output: Node, moments: _Moments, tails: Array, probit: bool, rows: Rows) -> Array:
    slicer = RowSlicer(rows)
    centre, spread = slicer.pick(moments.values) if moments.predictor.ndim else moments.values
    stand_in = placeholder(np.asarray(centre))
    link = Program([stand_in], [_rebuilt(output, moments.predictor, stand_in, slicer)])

    def at(scores: Array) -> Array:
        return link(centre + np.multiply.outer(scores, spread))[0]

    previous = np.array(np.inf)
    for nodes, weights in map(_rule, _ORDERS):
        values = at(nodes)
        mean = np.tensordot(weights, values, 1)
        sd = np.sqrt(np.tensordot(weights, (values - mean) ** 2, 1))
        if (np.abs(mean - previous) <= 1e-4 * sd + 1e-12 * np.abs(mean)).all():
            break
        previous = mean
    if probit:
        mean = special.expit(centre / np.sqrt(1 + np.pi * spread**2 / 8))
    return np.stack([mean, sd, *_interval(values, weights, at(special.ndtri(tails)), tails)])


def _rebuilt(node: Node, predictor: Node, stand_in: Node, slicer: RowSlicer) -> Node:
    """The link on some rows, as a function of `stand_in`."""
    if node is predictor or node.is_constant:
        return stand_in if node is predictor else slicer(node)
    args = [_rebuilt(arg, predictor, stand_in, slicer) for arg in node.args]
    return broadcast(args[0], slicer(node).shape) if node.kind == "broadcast" else apply(node.data, *args)


def _interval(values: Array, weights: Array, ends: Array, tails: Array) -> Array:
    """A monotone link maps the predictor's interval. Otherwise the ends are quantiles over the nodes."""
    steps = np.diff(values, axis=0)
    if ((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)).all():
        return np.array([np.minimum(*ends), np.maximum(*ends)])
    return np.quantile(values, tails, axis=0, weights=weights, method="inverted_cdf")


def _agrees(quadrature: Summariser, by_draws: Summariser, moments: _Moments, is_probability: bool) -> bool:
    """On evenly spread rows, and on those where the predictor is lowest, highest and least certain."""
    centre, spread = (np.atleast_2d(values).reshape(-1, np.atleast_1d(values).shape[-1]) for values in moments.values)
    count = min(_PROBED_ROWS, centre.shape[1])
    keys = (
        centre.min(axis=0),
        -centre.max(axis=0),
        -spread.max(axis=0),
        np.abs(centre).min(axis=0) - 2 * spread.max(axis=0),
    )
    extreme = [np.argpartition(key, count - 1)[:count] for key in keys]
    rows = np.unique(np.concatenate([np.linspace(0, centre.shape[1] - 1, 2 * count).astype(int), *extreme]))
    quick, exact = quadrature(rows), by_draws(rows)
    limit = _PROBABILITY_LIMIT if is_probability else _MEAN_LIMIT * exact[1] + 1e-9 * np.abs(exact[0])
    errors = np.abs(quick - exact)
    return bool(
        (errors[0] <= _MARGIN * limit).all()
        and (errors[1:] <= np.multiply.outer([1, 3, 3], _SD_LIMIT * exact[1] + limit)).all()
    )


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
