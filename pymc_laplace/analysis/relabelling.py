"""Two runs of a mixture model, brought to the same order of components."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from pymc_laplace.support.arrays import Array

type Draws = Mapping[str, Array]
"""Arrays of shape (chains, draws, ...) by variable."""

_MOST_KEYS = 20
_LABELS = -1
"""In place of an axis, for a variable whose values name the components."""


def component_count(laplace: xr.Dataset) -> int:
    """The number of interchangeable components that the fit found, or 1."""
    copies = int(laplace.attrs.get("relabellings", 1))
    return next(count for count in itertools.count(1) if copies % math.factorial(count + 1))


def in_one_labelling(fit: Draws, reference: Draws, count: int) -> tuple[Draws, Draws]:
    """Both runs with each draw's components sorted by one key, into the order of the fit's first chain.

    An axis of length `count` need not run over components, so the key and the axes that follow it are those which
    bring the reference closest to that chain.
    """
    best, least = (fit, reference), math.inf
    for name, index in itertools.islice(_keys(fit, count), _MOST_KEYS):
        rank = fit[name][index][0].mean(axis=0).argsort().argsort()
        fit_order, order = (run[name][index].argsort(axis=-1)[..., rank] for run in (fit, reference))
        axes = {other: _best_axis(fit[other], reference[other], order) for other in fit}
        pair = _sorted(fit, fit_order, axes), _sorted(reference, order, axes)
        if (distance := sum(_distance(fit[other], pair[1][other]) for other in fit)) < least:
            best, least = pair, distance
    return best


def _axes(draws: Array, count: int) -> list[int]:
    return [axis for axis in range(2, draws.ndim) if draws.shape[axis] == count]


def _keys(fit: Draws, count: int) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """Each vector of `count` elements, as a variable and an index into its draws. Small variables come first."""
    for name in sorted(fit, key=lambda name: fit[name].size):
        for axis in _axes(fit[name], count):
            choices = ([slice(None)] if i in (0, 1, axis) else range(n) for i, n in enumerate(fit[name].shape))
            yield from ((name, index) for index in itertools.product(*choices))


def _best_axis(fit: Array, reference: Array, order: Array) -> int | None:
    count = order.shape[-1]
    may_be_labels = all(np.isin(draws, np.arange(count)).all() for draws in (fit, reference))
    axes = [None, *_axes(fit, count), *[_LABELS] * may_be_labels]
    return min(axes, key=lambda axis: _distance(fit, _permuted(reference, order, axis)))


def _sorted(run: Draws, order: Array, axes: Mapping[str, int | None]) -> Draws:
    return {name: _permuted(draws, order, axes[name]) for name, draws in run.items()}


def _permuted(draws: Array, order: Array, axis: int | None) -> Array:
    if axis is None:
        return draws
    if axis == _LABELS:
        labels = draws.reshape(*draws.shape[:2], -1).astype(int)
        return np.take_along_axis(order.argsort(axis=-1), labels, axis=-1).reshape(draws.shape)
    others = tuple(other for other in range(2, draws.ndim) if other != axis)
    return np.take_along_axis(draws, np.expand_dims(order, others), axis)


def _distance(fit: Array, reference: Array) -> float:
    sd = fit[0].std(axis=0)
    is_whole = not (fit[0] % 1).any()  # a label that is certain still counts
    return float(np.sum(((reference - fit[0].mean(axis=0)) / (1 if is_whole else np.where(sd > 0, sd, np.inf))) ** 2))
