"""The true log density along lines through a fit's Gaussian."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr
from pytensor.graph.replace import graph_replace

from pymc_laplace.arrays import Array
from pymc_laplace.datasets import SAMPLE_DIMS
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.labels import parameter_labels
from pymc_laplace.density.space import Function, Space, Variable
from pymc_laplace.errors import quoted
from pymc_laplace.fingerprint import laplace_group
from pymc_laplace.tape import flip, placeholder

STEPS = np.linspace(-3, 3, 61)
"""Distances along a line, in sds. The Gaussian's log density falls by half their square."""
_SCREENING_STEPS = np.array([-2.0, 2.0])
_MOST_CANDIDATES = 200


@dataclass(frozen=True)
class Slices:
    """The log density at `STEPS`, less that at the centre, for each line. The least Gaussian comes first."""

    labels: list[str]
    heights: Array
    candidates: int
    centre_name: str


def worst_slices(idata: xr.DataTree, bound: BoundModel, count: int) -> Slices:
    """Each line moves one parameter, with the others at their conditional means under the Gaussian."""
    laplace, index = laplace_group(idata), _candidates(bound.space)
    has_mode = "mode" in laplace
    centre, lines = _lines_at_mode(laplace, bound, index) if has_mode else _lines_of_draws(idata, bound, index)
    misfit = np.abs(_heights(bound, centre, lines, _SCREENING_STEPS) + _SCREENING_STEPS**2 / 2).max(axis=1)
    worst, labels = np.argsort(-misfit, kind="stable")[:count], parameter_labels(bound.model, bound.space)
    heights = _heights(bound, centre, lines[worst], STEPS)
    return Slices([labels[i] for i in index[worst]], heights, len(index), "mode" if has_mode else "mean of the draws")


def _candidates(space: Space) -> Array:
    """Variables take turns, so that a long one does not crowd out the scales."""
    turns = itertools.zip_longest(*(range(span.start, span.stop) for span in space.spans.values()))
    return np.array(list(itertools.islice((i for turn in turns for i in turn if i is not None), _MOST_CANDIDATES)))


def _heights(bound: BoundModel, centre: Array, lines: Array, steps: Array) -> Array:
    logp = np.array([bound.density.logp(centre + steps[:, None] * line) for line in lines])
    base = bound.density.logp(centre[None])[0]
    if not np.isfinite(base):
        raise ValueError("The model's density is zero at the centre of the fit, so there is nothing to slice.")
    return logp - base


def _lines_at_mode(laplace: xr.Dataset, bound: BoundModel, index: Array) -> tuple[Array, Array]:
    mode = laplace["mode"].to_numpy()
    if "covariance" in laplace:
        return mode, _one_sd(laplace["covariance"].to_numpy()[index], index)
    if (factor := bound.density.precision(mode).factor()) is None:
        raise ValueError("The mode in `idata` is no maximum of this model. Pass the model and data that were fitted.")
    return mode, _one_sd(factor.solve((index[:, None] == np.arange(len(mode))).astype(float)), index)


def _lines_of_draws(idata: xr.DataTree, bound: BoundModel, index: Array) -> tuple[Array, Array]:
    points = unconstrained_draws(idata, bound)
    points = points[np.isfinite(points).all(axis=1)]  # a draw that was rounded onto a bound has no way back
    count, size = points.shape
    if count < 2:
        raise ValueError("`idata` has no joint mode, and too few draws to give a covariance. Fit with more `draws`.")
    centred = points - points.mean(axis=0)
    noise_length = np.sqrt(1 + size / count)  # by which sampling error stretches a row of the covariance
    return points.mean(axis=0), _one_sd(centred[:, index].T @ centred / count, index) / noise_length


def _one_sd(covariance_rows: Array, index: Array) -> Array:
    return covariance_rows / np.sqrt(covariance_rows[np.arange(len(index)), index])[:, None]


def unconstrained_draws(idata: xr.DataTree, bound: BoundModel) -> Array:
    """The posterior's draws as flat vectors."""
    posterior, variables = idata["posterior"].to_dataset(), bound.space.variables
    if absent := [variable.name for variable in variables if variable.name not in posterior]:
        raise ValueError(f"`idata` has no joint mode and no draws of {quoted(absent)}. Keep them in `var_names`.")
    arrays = [posterior[variable.name].transpose(*SAMPLE_DIMS, ...).to_numpy() for variable in variables]
    draws = [array.reshape(-1, *array.shape[2:]) for array in arrays]
    inputs = [
        replace(variable, value=variable.rv.type(), node=placeholder(flip(values[:1])[0, ...]))
        for variable, values in zip(variables, draws, strict=True)
    ]
    return _forward_map(bound, inputs).flat(np.hstack([values.reshape(len(values), -1) for values in draws]))


def _forward_map(bound: BoundModel, inputs: list[Variable]) -> Function:
    """The transforms, as a function of variables whose `value` and `node` are on the user's scale."""
    graphs = [v.transform.forward(v.value, *v.rv.owner.inputs) if v.transform else v.value for v in inputs]
    graphs = bound.graphs.without_dims(graph_replace(graphs, {v.rv: v.value for v in inputs}, strict=False))
    rebound = BoundModel(bound.graphs, {v.value: v.node for v in inputs})
    return Function(Space(inputs), [rebound.lower(graph, v.name) for graph, v in zip(graphs, inputs, strict=True)])
