"""Each hyperparameter's marginal log density, computed afresh from the model, beside a fit's draws of it."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from pymc_laplace.analysis.fitted import Fitted
from pymc_laplace.contracts.approximation import Refusal
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.labels import parameter_labels
from pymc_laplace.density.latent import find_latent, is_multilevel
from pymc_laplace.density.split import SplitModel
from pymc_laplace.ladder.nested import split_model
from pymc_laplace.methods.nested.marginal import Marginal
from pymc_laplace.result.fingerprint import laplace_group
from pymc_laplace.support.arrays import Array

_STATIONS, _TAIL = 15, 0.005
"""So many values of a hyperparameter span its draws, without these shares at the ends."""
_NEIGHBOURS = 0.1
"""The share of the draws, nearest to a station, that show where the other hyperparameters lie there."""
_DRAWS_PER_HYPERPARAMETER = 20


class HyperMarginal(NamedTuple):
    """`heights` are the normalised log density at the `stations`."""

    label: str
    stations: Array
    heights: Array
    draws: Array


def split_for(idata: xr.DataTree, bound: BoundModel) -> SplitModel | None:
    """None unless the model has hyperparameters, and the fit did not rest on a joint mode."""
    attrs = laplace_group(idata).attrs
    if "latent" in attrs:
        latent = [variable for variable in bound.space.variables if variable.name in attrs["latent"].split(", ")]
    elif attrs["method"] in ("refined", "nuts") and is_multilevel(bound):
        latent = find_latent(bound)
    else:
        return None
    model = split_model(bound, latent)
    return None if isinstance(model, Refusal) or not model.hyper.size else model


def hyper_marginals(fitted: Fitted, bound: BoundModel, model: SplitModel, count: int) -> list[HyperMarginal]:
    """Of the most skewed ones."""
    draws = fitted.flat_draws("The hyperparameters' marginal", model.hyper)
    draws = draws[np.isfinite(draws).all(axis=1)]
    if len(draws) < _DRAWS_PER_HYPERPARAMETER * model.hyper.size:
        raise ValueError("`idata` has too few draws to show the hyperparameters' marginal. Fit with more `draws`.")
    centre, labels = model.chart.from_model(np.median(draws, axis=0)), parameter_labels(bound.model, model.hyper)
    marginal = Marginal.of(model, bound.start[model.latent_index]).suited_to(centre)
    skews = (((draws - draws.mean(axis=0)) / draws.std(axis=0)) ** 3).mean(axis=0)
    found = []
    for axis in np.argsort(-np.abs(skews))[:count]:
        low, high = np.quantile(draws[:, axis], [_TAIL, 1 - _TAIL])
        stations = np.linspace(low, high, _STATIONS)
        heights = np.array([_height(marginal, model, draws, axis, station) for station in stations])
        heights -= heights.max()
        heights -= np.log(np.trapezoid(np.exp(heights), stations) / (1 - 2 * _TAIL))
        found.append(HyperMarginal(labels[axis], stations, heights, draws[:, axis]))
    return found


def _height(marginal: Marginal, model: SplitModel, draws: Array, axis: int, station: float) -> float:
    """The other hyperparameters are integrated out by Laplace's formula, along the axes of the nearest draws."""
    count = max(int(_NEIGHBOURS * len(draws)), _DRAWS_PER_HYPERPARAMETER * draws.shape[1] // 2)
    near = draws[np.argsort(np.abs(draws[:, axis] - station))[:count]]
    design = np.column_stack([np.ones(len(near)), near[:, axis] - station])
    coefficients = np.linalg.lstsq(design, near)[0]
    _, spreads, directions = np.linalg.svd((near - design @ coefficients) / np.sqrt(count), full_matrices=False)
    steps = (spreads[:, None] * directions)[:-1]
    points = model.chart.from_model(coefficients[0] + np.vstack([np.zeros(draws.shape[1]), steps, -steps]))
    logp = np.array([node.logp if node else -np.inf for node in map(marginal, points)])
    logp -= model.chart.log_jacobian(points)
    up, down = np.split(logp[1:] - logp[0], 2)
    bends = -(up + down)
    gains = np.where(np.isfinite(bends) & (bends > 0), (up - down) ** 2 / (8 * bends) - np.log(bends) / 2, 0)
    return float(logp[0] + gains.sum() + np.log(spreads[:-1]).sum())
