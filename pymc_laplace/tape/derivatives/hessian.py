"""The Hessian of a sum of terms, as a list of entries at fixed places.

By the chain rule it is Σ Jᵢᵀ diag(λ ∂ᵢ∂ⱼf) Jⱼ over the nonlinear nodes f, where λ is a node's adjoint and Jᵢ
the Jacobian of its i-th argument. A term whose Jacobians have no compact form takes one Hessian-vector
product for each of its parameters instead.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pymc_laplace.linalg.gram import Gram
from pymc_laplace.support.arrays import Array, Shape
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.derivatives.blocks import Block, consolidated
from pymc_laplace.tape.derivatives.gradient import adjoints
from pymc_laplace.tape.derivatives.partials import partial
from pymc_laplace.tape.derivatives.rebuilding import substituted
from pymc_laplace.tape.derivatives.tangents import Bundle, Tangent, Tangents, product_shapes, reshaped
from pymc_laplace.tape.elementwise import add, chain, multiply
from pymc_laplace.tape.moves import broadcast, element_ids, gather, reshape
from pymc_laplace.tape.node import Node, ancestors, constant, dependents, full, operation
from pymc_laplace.tape.reductions import sum_to


@dataclass(frozen=True)
class Entries:
    """Entries of M, where the Hessian is M + Mᵀ."""

    rows: Array
    cols: Array
    values: Node


def is_transparent(term: Node, inputs: Sequence[Node]) -> bool:
    """Whether no derivative passes through an opaque Op."""
    ordered = ancestors([term])
    active = dependents(ordered, inputs, smooth=True)
    return not any(node.primitive is prim.OPAQUE for node in ancestors([term], set(ordered) - active) if node in active)


def structured_entries(output: Node, inputs: Sequence[Node], tangents: Tangents) -> list[Entries]:
    weights: dict[tuple[Bundle, Bundle, Shape], list[Node]] = defaultdict(list)
    rank: dict[Bundle, int] = {}
    for node, adjoint in adjoints(output, inputs).items():
        for left, right, weight in _curvatures(node, adjoint, tangents):
            for (a, scale_a), (b, scale_b) in itertools.product(left.items(), right.items()):
                if rank.setdefault(a, len(rank)) <= rank.setdefault(b, len(rank)):
                    weights[a, b, weight.shape].append(chain(weight, chain(scale_a, scale_b)))
    return [entries for (a, b, shape), parts in weights.items() for entries in _products(a, b, add(*parts), shape)]


def _curvatures(node: Node, adjoint: Node, tangents: Tangents) -> Iterator[tuple[Tangent, Tangent, Node]]:
    slots = [slot for slot, arg in enumerate(node.args) if arg in tangents.active]
    if adjoint.uniform == 0 or not node.size:
        return
    if node.primitive.is_elementwise:
        for i, j in itertools.product(slots, repeat=2):
            weight = chain(adjoint, partial(node, min(i, j), max(i, j)))
            if weight.uniform != 0:
                yield tangents[node.args[i]], tangents[node.args[j]], weight
    elif node.primitive is prim.MATMUL and len(slots) == 2:
        *shapes, product = product_shapes(node)
        left, right = (reshaped(tangents[arg], arg.shape, shape) for arg, shape in zip(node.args, shapes, strict=True))
        weight = broadcast(reshape(adjoint, (*node.shape[:-1], 1, node.shape[-1])), product)
        yield from ((left, right, weight), (right, left, weight))


def _products(left: Bundle, right: Bundle, weight: Node, shape: Shape) -> Iterator[Entries]:
    if left == right:
        for a, b in itertools.combinations_with_replacement(consolidated(left), 2):
            yield _product(a, b, weight, shape, 0.5 if a is b else 1.0)
    else:
        for a, b in itertools.product(consolidated(left), consolidated(right)):
            yield _product(a, b, weight, shape, 1.0)


def _product(left: Block, right: Block, weight: Node, shape: Shape, share: float) -> Entries:
    # Along an axis on which neither block varies, the weights add up first.
    varying = np.broadcast_shapes(*(part.shape[1:] for block in (left, right) for part in (block.values, block.cols)))
    weight = sum_to(broadcast(weight, shape), varying)
    gram = Gram(left.cols, right.cols, varying)

    def entries(*args: Node) -> Node:
        return operation(prim.GRAM, args, gram.rows.shape, data=(gram, share), key=gram)

    row_weights, scalar = _factored(reshape(weight, (1, *weight.shape)))
    if row_weights.is_constant and len(gram.rows):
        (data, gain), (other_data, other_gain) = _factored(left.values), _factored(right.values)
        if data.is_constant and other_data.is_constant:  # as with a Gaussian likelihood, the product over them folds
            count = len(gram.rows) // (left.width * right.width)
            products = entries(data, other_data, reshape(row_weights, weight.shape))
            folded = reshape(products, (count, left.width, right.width))
            gains = multiply(scalar, reshape(gain, (gain.size, 1)), other_gain)
            return Entries(gram.rows, gram.cols, reshape(multiply(folded, gains), gram.rows.shape))
    return Entries(gram.rows, gram.cols, entries(left.values, right.values, weight))


def _factored(values: Node) -> tuple[Node, Node]:
    """The values as an array times a vector that varies only along their first axis, which may be just a 1."""
    if values.is_constant or not values.size:
        return values, constant(np.ones(1))
    if values.size == values.shape[0]:
        return full(values.shape, 1.0), reshape(values, (values.size,))
    inner = values
    while inner.primitive in (prim.RESHAPE, prim.TRANSPOSE, prim.BROADCAST):
        inner = inner.args[0]
    factors = inner.args if inner.primitive is prim.MUL and inner.args[0].is_constant else (constant(1.0), inner)
    if factors[1].size > values.shape[0]:
        return values, constant(np.ones(1))
    numbers = broadcast(constant(element_ids(factors[1].shape).astype(float)), inner.shape)
    ids = substituted([values], {inner: numbers})[0].value.reshape(values.shape[0], -1)
    if not (ids == ids[:, :1]).all():
        return values, constant(np.ones(1))
    return substituted([values], {inner: broadcast(factors[0], inner.shape)})[0], gather(
        [factors[1]], ids[:, 0].astype(int)
    )
