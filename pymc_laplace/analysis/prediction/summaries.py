"""A quantity's posterior mean, sd and interval, row by row: from draws, or by quadrature over its predictor."""

import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np
from scipy import special

from pymc_laplace.density.quantity import Quantity, Rows
from pymc_laplace.support.arrays import TINY, Array, Shape, blocks

type Summariser = Callable[[Rows], Array]
"""Gives the mean, the sd and the interval's ends of some rows, stacked."""

_BLOCK_ELEMENTS = 2**20
_ORDERS = (5, 9, 20, 40, 80, 160, 320, 640, 1280)
_PROBED_ROWS = 64
_MANY_ROWS = 2_000
"""For fewer, the draws are quick, so a tiny probability's sd gets no absolute allowance."""
_MEAN_LIMIT, _PROBABILITY_LIMIT, _MARGIN = 0.02, 0.003, 0.8
_SPREAD_LIMITS = (0.1, 0.2, 0.2)
"""For the sd and the interval's ends, in sds."""


def in_blocks(summarise: Summariser, shape: Shape, depth: int) -> Array:
    rows = shape[-1] if shape else 1
    length = max(2, _BLOCK_ELEMENTS * rows // (depth * math.prod(shape)))
    parts = [summarise(block) for block in blocks(rows, length)]
    return np.concatenate(parts, axis=-1) if shape else parts[0]


def by_draws(found: Quantity, tails: Array, rows: Rows) -> Array:
    return of_draws(found.at_draws(rows), tails)


def of_draws(values: Array, tails: Array) -> Array:
    ordered = np.sort(np.moveaxis(values, 0, -1).astype(float, order="C"), axis=-1)
    ends = ordered[..., np.round(tails * (len(values) - 1)).astype(int)]
    return np.stack([ordered.mean(axis=-1), ordered.std(axis=-1), ends[..., 0], ends[..., 1]])


class Moments:
    """An affine predictor's mean and sd, from its values at the inputs' mean and along a root of their covariance."""

    def __init__(self, predictor: Quantity) -> None:
        flat = predictor.flat_draws()
        centre = flat.mean(axis=0)
        points = np.vstack([centre, centre + _covariance_root(flat - centre)])
        at_points = predictor.at_points(points)

        def summarise(rows: Rows) -> Array:
            values = at_points(rows)
            deviations = values[1:] - values[0]
            return np.stack([values[0], np.sqrt(np.einsum("i...,i...->...", deviations, deviations))])

        self.predictor, self.values = predictor, in_blocks(summarise, predictor.shape, len(points))

    def of(self, rows: Rows) -> Array:
        """A predictor with a single row serves for all."""
        return self.values if self.predictor.shape[-1:] in ((), (1,)) else self.values[..., rows]


def _covariance_root(centred: Array) -> Array:
    """With a row for each draw or each column, whichever are fewer."""
    if len(centred) <= centred.shape[1]:
        return centred / np.sqrt(len(centred))
    covariance = centred.T @ centred / len(centred)
    sd = np.sqrt(covariance.diagonal() + TINY)
    variances, axes = np.linalg.eigh(covariance / np.outer(sd, sd))
    return np.sqrt(np.maximum(variances, 0))[:, None] * axes.T * sd


@cache
def _rule(order: int) -> tuple[Array, Array]:
    nodes, weights = special.roots_hermitenorm(order)
    return nodes[weights > 1e-40], weights[weights > 1e-40] / weights.sum()


def by_quadrature(found: Quantity, moments: Moments, tails: Array, probit: bool, rows: Rows) -> Array:
    centre, spread = moments.of(rows)
    link = found.link_from(moments.predictor, rows, centre)

    def at(scores: Array) -> Array:
        return link(centre + np.multiply.outer(scores, spread))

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


def _interval(values: Array, weights: Array, ends: Array, tails: Array) -> Array:
    """A monotone link maps the predictor's interval. Otherwise the ends are quantiles over the nodes."""
    steps = np.diff(values, axis=0)
    if ((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)).all():
        return np.array([np.minimum(*ends), np.maximum(*ends)])
    return np.quantile(values, tails, axis=0, weights=weights, method="inverted_cdf")


def agrees(quadrature: Summariser, reference: Summariser, moments: Moments, is_probability: bool) -> bool:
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
    quick, exact = quadrature(rows), reference(rows)
    limit = _PROBABILITY_LIMIT if is_probability else _MEAN_LIMIT * exact[1] + 1e-9 * np.abs(exact[0])
    errors, slack = np.abs(quick - exact), limit if centre.shape[1] > _MANY_ROWS else _MEAN_LIMIT * exact[1]
    return bool(
        (errors[0] <= _MARGIN * limit).all()
        and (errors[1:] <= np.multiply.outer(_SPREAD_LIMITS, exact[1]) + slack + 1e-9 * np.abs(exact[0])).all()
    )


def summarised(found: Quantity, name: str, method: str, tails: Array) -> tuple[str, Array]:
    """The method that was used, and the mean, sd and interval, stacked, with the quantity's axes reversed."""
    if 0 in found.shape:
        return "draws" if method == "auto" else method, np.empty((4, *found.shape))
    used, summarise, depth = _choose(found, name, method, tails)
    return used, in_blocks(summarise, found.shape, depth)


def _choose(found: Quantity, name: str, method: str, tails: Array) -> tuple[str, Summariser, int]:
    """The method, its summariser, and how many values it holds for each element."""
    exact = "draws", partial(by_draws, found, tails), found.draw_count * found.width
    is_continuous = all(node.dtype == float for node in found.inputs)
    predictor = found.predictor() if method != "draws" and is_continuous else None
    if predictor is None and method == "auto" and is_continuous:  # `agrees` holds this to the exact one
        predictor = (found := found.without_scalars()).predictor()
    if predictor is None:
        if method in ("auto", "draws"):
            return exact
        raise ValueError(f'`method={method!r}` needs `{name}` to be a function of one linear predictor. Use "draws".')
    if method == "probit" and not found.is_logistic_in(predictor):
        raise ValueError(f'`method="probit"` needs `{name}` to be a logistic function. Use "quadrature".')
    moments = Moments(predictor)
    quadrature = partial(by_quadrature, found, moments, tails, method == "probit")
    if method == "auto" and not agrees(quadrature, exact[1], moments, found.is_probability):
        return exact
    return "quadrature" if method == "auto" else method, quadrature, 32
