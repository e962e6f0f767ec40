"""Changes of sign that may leave the likelihood as it is, read from the graph's products.

A product of two blocks is unchanged when both change sign. So is each term of a sum of such products, as in a model
with several factors. The candidates are only that: the caller tests them on the density.
"""

from contextlib import suppress

import numpy as np

from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.hessian import sum_of
from pymc_laplace.density.space import Variable, flatten
from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import Node, NoDerivativeError, Program, ancestors, degrees, gradient, multiply, placeholder
from pymc_laplace.tape import primitives as prim

_MOST_PRODUCTS, _MOST_FACTORS = 8, 8
"""Each candidate costs a few evaluations. Models with more products than this, such as networks, have no use for it."""


def reflections(bound: BoundModel) -> list[Array]:
    """Vectors of ±1. Where the draws can change sign factor by factor, the change of all follows from those."""
    signed = [variable for variable in bound.space.variables if variable.transform_name in ("", "zerosum")]
    ordered = ancestors(bound.terms[factor] for factor in bound.likelihood)
    known = degrees(ordered, [variable.node for variable in signed])
    products = [n for n in ordered if n.primitive.is_product and all(known.get(arg) == 1 for arg in n.args)]
    found = list[Array]()
    for product in products[:_MOST_PRODUCTS]:
        with suppress(NoDerivativeError):
            found += _masks(bound, signed, product)
    return [np.where(mask, -1.0, 1.0) for mask in {mask.tobytes(): mask for mask in found if mask.any()}.values()]


def _masks(bound: BoundModel, signed: list[Variable], product: Node) -> list[Array]:
    """The coordinates that feed each slice of both factors along a short common axis, and then those of all slices.

    A prior's free mean must change sign with the values that it centres, so it counts as feeding them.
    """
    space, inputs, rng = bound.space, [variable.node for variable in signed], np.random.default_rng(0)
    weights = [placeholder(np.zeros(arg.shape)) for arg in product.args]
    slopes = Program([*space.nodes, *weights], gradient(sum_of(list(map(multiply, product.args, weights))), inputs))
    point = space.split(bound.start[None] + rng.uniform(0.1, 0.2, space.size))
    masks = []
    for selection in _slices(product):
        mask = np.zeros(space.size, bool)
        arrays = [
            (chosen * rng.uniform(1, 2, arg.shape))[None] for chosen, arg in zip(selection, product.args, strict=True)
        ]
        mask[space.coordinates(signed)] = np.abs(flatten(slopes(*point, *arrays))[0]) > 0
        masks.append(mask)
    return [*masks, _with_prior_means(bound, signed, masks[-1])]


def _slices(product: Node) -> list[tuple[Array, Array]]:
    left, right = product.args
    is_matrix_product = product.primitive is prim.MATMUL
    pairs = [(left.ndim - 1, right.ndim - 2)] if is_matrix_product else [(k, k) for k in range(left.ndim)]

    def one(node: Node, axis: int, index: int) -> Array:
        return (np.arange(node.shape[axis]) == index).reshape(-1, *[1] * (node.ndim - 1 - axis))

    short = [(a, b) for a, b in pairs if 1 < left.shape[a] == right.shape[b] <= _MOST_FACTORS]
    each = [(one(left, a, index), one(right, b, index)) for a, b in short for index in range(left.shape[a])]
    return [*each, (np.ones(()), np.ones(()))]


def _with_prior_means(bound: BoundModel, signed: list[Variable], mask: Array) -> Array:
    space, wider = bound.space, mask.copy()
    for variable in signed:
        if mask[space.spans[variable]].any():
            term = bound.terms[variable.rv]
            means = [v for v in space.behind([term]) if v in signed and degrees(ancestors([term]), [v.node])[term] <= 2]
            wider[space.coordinates(mean for mean in means if mean is not variable)] = True
    return wider
