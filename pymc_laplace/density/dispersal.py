"""Starts for `pm.sample`'s chains that lie far apart."""

import numpy as np

from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.space import Function
from pymc_laplace.density.start import valid_start
from pymc_laplace.support.arrays import Array

_PRIOR_DRAWS, _UNDRAWN_SD, _MOST_HALVINGS = 200, 5.0, 60
_MOST_TRANSFORMED = 10.0
"""How far a transformed value may move. A vague prior on a scale otherwise gives starts that underflow."""
_MOST_DEFICIT = 1_000
"""A start's log density may be this many times as low as the default start's. From much lower, chains never arrive."""


def dispersed_initvals(bound: BoundModel, chains: int, rng: np.random.Generator) -> list[dict[str, Array]]:
    values = Function(bound.space, list(bound.constrained.values()))(dispersed_starts(bound, chains, rng))
    return [
        {v.name: value[chain] for v, value in zip(bound.constrained, values, strict=True)} for chain in range(chains)
    ]


def dispersed_starts(bound: BoundModel, count: int, rng: np.random.Generator) -> Array:
    """Prior draws in mirrored pairs, so that every parameter starts on both sides of its prior's median."""
    default = valid_start(bound, bound.start, rng)
    drawn = bound.prior_points(max(count, _PRIOR_DRAWS), rng)
    drawn = np.where(np.isfinite(drawn), drawn, default + _UNDRAWN_SD * rng.standard_normal(drawn.shape))
    ranks = drawn.argsort(axis=0).argsort(axis=0)[:count]
    mirrored = np.take_along_axis(np.sort(drawn, axis=0)[::-1], ranks, axis=0)
    starts = np.stack([drawn[:count], mirrored], axis=1).reshape(-1, bound.space.size)[:count]
    return _within_reach(bound, starts, default)


def _within_reach(bound: BoundModel, starts: Array, default: Array) -> Array:
    """The starts, each pulled towards the default until NUTS can move from it."""
    reach = np.full(len(default), np.inf)
    reach[bound.space.coordinates(v for v in bound.space.variables if v.transform)] = _MOST_TRANSFORMED
    starts = np.clip(starts, default - reach, default + reach)
    lowest = -_MOST_DEFICIT * (abs(bound.density.logp(default[None])[0]) + len(default))
    for _ in range(_MOST_HALVINGS):
        starts = np.where(bound.space.is_discrete, default + np.trunc(starts - default), starts)
        logp, slopes = bound.density.logp_grad(starts)
        is_usable = (logp > lowest) & np.isfinite(logp + slopes.sum(axis=1))
        if is_usable.all():
            break
        starts = np.where(is_usable[:, None], starts, (starts + default) / 2)
    return starts
