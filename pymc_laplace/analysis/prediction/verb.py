"""The public call, and the labelled result."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import xarray as xr

from pymc_laplace.adapters.bambi import BambiHost
from pymc_laplace.adapters.recognition import host_of
from pymc_laplace.analysis.fitted import Fitted
from pymc_laplace.analysis.prediction.formula import FormulaPrediction
from pymc_laplace.analysis.prediction.graph import GraphPrediction
from pymc_laplace.analysis.prediction.strata import Strata, exact_means, sampled_means
from pymc_laplace.analysis.prediction.summaries import of_draws, summarised
from pymc_laplace.analysis.rows import Rows
from pymc_laplace.errors import quoted
from pymc_laplace.options import Seed, generator, require_choice
from pymc_laplace.result.alignment import Axis, sample_shape
from pymc_laplace.result.groups import dataset
from pymc_laplace.support.arrays import SAMPLE_DIMS, Array
from pymc_laplace.support.memory import explaining_memory_errors, require_memory
from pymc_laplace.tape import flip

PredictionMethod = Literal["auto", "quadrature", "probit", "draws"]
_STATISTICS = ("mean", "sd", "lower", "upper")


class _Request(NamedTuple):
    """`tails` are the interval's levels, or None where the draws themselves are wanted."""

    name: str
    method: str
    tails: Array | None
    weights: Any
    by: Any

    @property
    def is_pooled(self) -> bool:
        return self.weights is not None or self.by is not None

    def from_draws(self, values: Array) -> Array:
        return values if self.tails is None else of_draws(values, self.tails)


@explaining_memory_errors("Predict fewer rows at a time.")
def predict(
    idata: xr.DataTree,
    var_name: str,
    data: Mapping[str, Any] | None = None,
    *,
    method: PredictionMethod = "auto",
    model: Any = None,
    coords: Mapping[str, Sequence[Any]] | None = None,
    prob: float = 0.89,
    weights: Any = None,
    by: Any = None,
    draws: bool = False,
    random_seed: Seed = None,
) -> xr.Dataset | xr.DataArray:
    """Summarise a Deterministic, or an observed variable's expected value, at new data.

    Parameters
    ----------
    idata : xarray.DataTree
        A result of :func:`fit_laplace`.
    var_name : str
        A Deterministic or an observed variable. A Categorical gives each category's probability.
        For a Bambi model, a parameter of the response, such as ``"mu"`` or ``"p"``.
    data : dict, optional
        New values for the model's :func:`pymc.Data`, by name. The model keeps its own. pandas and xarray objects
        are matched to the model's dims and coords by label. For a Bambi model, a DataFrame.
    method : {"auto", "quadrature", "probit", "draws"}
        ``"quadrature"`` integrates the link against a Gaussian with the linear predictor's posterior moments.
        ``"probit"`` takes the mean of a logistic link from the probit shortcut. ``"draws"`` works for anything.
        ``"auto"`` takes quadrature if, on a probe of ordinary and extreme rows, its mean is within 0.02 posterior
        sds of the draws' (0.003 for a probability).
    model : pymc.Model, bambi.Model or a pymc-marketing model, optional
        The model that was fitted. By default, the enclosing one.
    coords : dict, optional
        Labels for the dimensions of the new data. Labels that are added to a fitted dimension are new groups, which
        are drawn from their prior.
    prob : float
        The probability of the equal-tailed interval.
    weights, by : array-like or str, optional
        A weight and a label for each row, or the name of such data. The result is then the weighted mean within each
        label, or over all rows.
    draws : bool
        Whether to return the draws in place of their summary.
    random_seed : int or numpy.random.Generator, optional
        For new groups, and for the sample of a large table's rows.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        ``mean``, ``sd``, ``lower`` and ``upper``, with the method used in ``attrs``; or the draws.

    References
    ----------
    Bishop (2006), Pattern Recognition and Machine Learning, equations 4.149 to 4.155.
    """
    require_choice("method", method, get_args(PredictionMethod))
    if not 0 < prob < 1:
        raise ValueError(f"`prob` must lie between 0 and 1, not {prob!r}.")
    if not isinstance(draws, bool | np.bool_):
        raise TypeError(f"`draws` must be True or False, not {draws!r}. To use fewer draws, select them in `idata`.")
    request = _Request(var_name, method, None if draws else np.array([1 - prob, 1 + prob]) / 2, weights, by)
    host, rng = host_of(model), generator(random_seed)
    if (request.is_pooled or draws or isinstance(host, BambiHost)) and method not in ("auto", "draws"):
        raise ValueError(f"`method={method!r}` only summarises the single rows of a PyMC model. Leave it out.")
    fitted = Fitted(idata, host, needs_rows=isinstance(data, Mapping | None) and not data)
    if isinstance(host, BambiHost):
        if coords:
            raise ValueError("A Bambi model takes no `coords`. It finds new groups in `data`.")
        used, values, axes = _by_formula(FormulaPrediction(host, idata, var_name, data, rng), request)
    else:
        found = GraphPrediction(fitted, var_name, {} if data is None else data, coords or {}, rng)
        used, values, axes = _by_graph(found, request, fitted.host.columns, rng)
        found.require_finite(flip(values).mean(axis=0) if draws else values[0].T)
    if draws:
        return _labelled_draws(idata, var_name, flip(values), axes)
    return _labelled_summary(flip(values), axes).assign_attrs(method=used, prob=prob)


def _by_graph(
    found: GraphPrediction, request: _Request, columns: Mapping[str, Any], rng: np.random.Generator
) -> tuple[str, Array, list[Axis]]:
    """The method; the draws or the statistics, stacked, with the other axes reversed; and those axes."""
    quantity = found.quantity
    if request.is_pooled:
        strata = Strata.of(found.rows(columns), request.weights, request.by)
        may_sample = request.method == "auto" and request.tails is not None
        sampled = sampled_means(quantity, strata, rng) if may_sample else None
        means = exact_means(quantity, strata) if sampled is None else sampled
        return "draws" if sampled is None else "sampled rows", *_by_label(means, strata, found.axes, request)
    if request.tails is not None:
        return *summarised(quantity, request.name, request.method, request.tails), found.axes
    _require_room(quantity.draw_count, found.axes)
    return "draws", quantity.at_draws(slice(None)), found.axes


def _by_formula(found: FormulaPrediction, request: _Request) -> tuple[str, Array, list[Axis]]:
    if request.is_pooled:
        strata = Strata.of(Rows(len(found.table), found.table, found.table.index), request.weights, request.by)
        return "draws", *_by_label(found.means(strata), strata, found.axes, request)
    if request.tails is None:
        _require_room(found.draw_count, found.axes)
        return "draws", found.at_draws(slice(None)), found.axes
    parts = [of_draws(found.at_draws(rows), request.tails) for rows in found.row_blocks()]
    return "draws", np.concatenate(parts, axis=-1), found.axes


def _require_room(count: int, axes: list[Axis]) -> None:
    size = math.prod(len(axis.labels) for axis in axes)
    require_memory(2 * count * size, f"{count:,} draws of {size:,} values", "Predict fewer rows, or their summary.")


def _by_label(means: Array, strata: Strata, axes: list[Axis], request: _Request) -> tuple[Array, list[Axis]]:
    if strata.labels is None:
        return request.from_draws(means)[..., 0], axes[1:]
    name = strata.labels.name
    is_free = isinstance(name, str) and name not in (*SAMPLE_DIMS, *_STATISTICS, *(axis.dim for axis in axes[1:]))
    return request.from_draws(means), [Axis(str(name) if is_free else "label", strata.labels), *axes[1:]]


def _labelled(arrays: Mapping[str, Array], axes: list[Axis], leading: tuple[str, ...] = ()) -> xr.Dataset:
    """An array of length 1 along an axis is repeated."""
    dims, shape = [axis.dim for axis in axes], tuple(len(axis.labels) for axis in axes)
    shapes = {name: (*values.shape[: len(leading)], *shape) for name, values in arrays.items()}
    whole = {
        name: np.require(np.broadcast_to(values, shapes[name]), requirements="W") for name, values in arrays.items()
    }
    return dataset(whole, dict.fromkeys(arrays, dims), dict(axes), leading)


def _labelled_summary(summary: Array, axes: list[Axis]) -> xr.Dataset:
    if clashing := [axis.dim for axis in axes if axis.dim in _STATISTICS]:
        raise ValueError(f"The dimension {quoted(clashing)} has the name of one of the prediction's variables.")
    return _labelled(dict(zip(_STATISTICS, summary, strict=True)), axes)


def _labelled_draws(idata: xr.DataTree, name: str, values: Array, axes: list[Axis]) -> xr.DataArray:
    posterior = idata["posterior"].to_dataset()
    counts = sample_shape(posterior)
    values = np.broadcast_to(values, (math.prod(counts), *values.shape[1:])).reshape(*counts, *values.shape[1:])
    labelled = _labelled({"": values}, axes, SAMPLE_DIMS)[""].rename(name)
    is_whole = all(dim in posterior.dims for dim in SAMPLE_DIMS)
    return labelled.assign_coords({dim: posterior[dim] for dim in SAMPLE_DIMS}) if is_whole else labelled
