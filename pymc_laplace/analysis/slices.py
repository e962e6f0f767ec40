"""The true log density along lines through a fit's Gaussian."""

import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from pymc_laplace.analysis.fitted import Fitted
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.discrete.arrangement import arrangements
from pymc_laplace.density.discrete.summed import SummedModel
from pymc_laplace.density.discrete.windows import first_windows
from pymc_laplace.density.labels import parameter_labels
from pymc_laplace.density.space import Space
from pymc_laplace.result.alignment import Axis, aligned
from pymc_laplace.result.fingerprint import laplace_group
from pymc_laplace.support.arrays import Array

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


def worst_slices(fitted: Fitted, bound: BoundModel, count: int) -> Slices:
    """Each line moves one parameter, with the others at their conditional means under the Gaussian."""
    laplace, index = laplace_group(fitted.idata), _candidates(bound.space)
    has_mode = "mode" in laplace
    centre, lines = _lines_at_mode(laplace, bound, index) if has_mode else _lines_of_draws(fitted, bound, index)
    misfit = np.abs(_heights(bound, centre, lines, _SCREENING_STEPS) + _SCREENING_STEPS**2 / 2).max(axis=1)
    worst, labels = np.argsort(-misfit, kind="stable")[:count], parameter_labels(bound.model, bound.space)
    heights = _heights(bound, centre, lines[worst], STEPS)
    return Slices([labels[i] for i in index[worst]], heights, len(index), "mode" if has_mode else "mean of the draws")


def continuous_part(bound: BoundModel) -> BoundModel:
    """With every discrete variable summed out."""
    if bound.space.size and not bound.graphs.discrete:
        return bound
    found = arrangements(bound, first_windows(bound, bound.start, np.random.default_rng(0)))
    summed = next((SummedModel(bound, each) for each in found if not each.enumerated), None)
    if summed is None or not summed.space.size:
        raise ValueError(
            "The model has no continuous density to slice, apart from its discrete values. Use `plot_marginals`."
        )
    return summed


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
    labels = pd.Index(parameter_labels(bound.model, bound.space))
    axes = [Axis(dim, labels) for dim in ("parameter", "parameter_")]
    mode = aligned(laplace["mode"], axes[:1], "`mode` in `idata`")[0, 0]
    if "covariance" in laplace:
        return mode, _one_sd(aligned(laplace["covariance"], axes, "`covariance` in `idata`")[0, 0, index], index)
    if (factor := bound.density.precision(mode).factor()) is None:
        raise ValueError("The mode in `idata` is no maximum of this model. Pass the model and data that were fitted.")
    return mode, _one_sd(factor.solve((index[:, None] == np.arange(len(mode))).astype(float)), index)


def _lines_of_draws(fitted: Fitted, bound: BoundModel, index: Array) -> tuple[Array, Array]:
    points = fitted.flat_draws("Without a joint mode, a slice", bound.space)
    points = points[np.isfinite(points).all(axis=1)]
    count, size = points.shape
    if count < 2:
        raise ValueError("`idata` has no joint mode, and too few draws to give a covariance. Fit with more `draws`.")
    centred = points - points.mean(axis=0)
    noise_length = np.sqrt(1 + size / count)  # by which sampling error stretches a row of the covariance
    return points.mean(axis=0), _one_sd(centred[:, index].T @ centred / count, index) / noise_length


def _one_sd(covariance_rows: Array, index: Array) -> Array:
    return covariance_rows / np.sqrt(covariance_rows[np.arange(len(index)), index])[:, None]
