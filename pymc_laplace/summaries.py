"""A quantity's posterior mean, sd and interval, row by row: from draws, or by quadrature over its predictor."""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import special

from pymc_laplace.arrays import Array, blocks
from pymc_laplace.density.predictive import Quantity
from pymc_laplace.tape import Node, Program, RowSlicer, apply, broadcast, placeholder, side_by_side
from pymc_laplace.tape import primitives as prim

type Rows = Array | slice
type Summariser = Callable[[Rows], Array]
"""Gives the mean, the sd and the interval's ends of some rows, stacked."""

_BLOCK_ELEMENTS = 2**20
_ORDERS = (5, 9, 20, 40, 80, 160, 320, 640, 1280)
_PROBED_ROWS = 64
_MEAN_LIMIT, _PROBABILITY_LIMIT, _MARGIN = 0.02, 0.003, 0.8
_SPREAD_LIMITS = (0.1, 0.2, 0.2)
"""For the sd and the interval's ends, in sds."""


def in_blocks(summarise: Summariser, output: Node, depth: int) -> Array:
    rows = output.shape[-1] if output.ndim else 1
    length = max(2, _BLOCK_ELEMENTS * rows // (depth * output.size))
    parts = [summarise(block) for block in blocks(rows, length)]
    return np.concatenate(parts, axis=-1) if output.ndim else parts[0]


def by_draws(found: Quantity, tails: Array, rows: Rows) -> Array:
    values = Program(found.inputs, [RowSlicer(rows)(found.output)])(*found.draws)[0]
    ordered = np.sort(np.moveaxis(values, 0, -1).astype(float, order="C"), axis=-1)
    ends = ordered[..., np.round(tails * (len(values) - 1)).astype(int)]
    return np.stack([ordered.mean(axis=-1), ordered.std(axis=-1), ends[..., 0], ends[..., 1]])


class Moments:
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

        self.predictor, self.values = predictor, in_blocks(summarise, predictor, len(points))


@cache
def _rule(order: int) -> tuple[Array, Array]:
    nodes, weights = special.roots_hermitenorm(order)
    return nodes[weights > 1e-40], weights[weights > 1e-40] / weights.sum()


def by_quadrature(output: Node, moments: Moments, tails: Array, probit: bool, rows: Rows) -> Array:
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
    return broadcast(args[0], slicer(node).shape) if node.primitive is prim.BROADCAST else apply(node.data, *args)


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
    errors = np.abs(quick - exact)
    return bool(
        (errors[0] <= _MARGIN * limit).all()
        and (errors[1:] <= np.multiply.outer(_SPREAD_LIMITS, exact[1]) + limit).all()
    )
