"""How other parameters set a variable's scale: through its own prior, or by multiplying it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pytensor.scalar as ps

from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.derivatives.gradient import adjoints, gradient, pulled_back
from pymc_laplace.tape.derivatives.rebuilding import substituted
from pymc_laplace.tape.elementwise import add, apply, multiply, negate
from pymc_laplace.tape.moves import broadcast, reshape, sparse_map
from pymc_laplace.tape.node import Node, ancestors, constant, dependents, full
from pymc_laplace.tape.ranges import bounds
from pymc_laplace.tape.reductions import matmul, sum_to, swap_last, total
from pymc_laplace.tape.structure.degree import degrees


class Prior(NamedTuple):
    """Each element's location, and its precision given the others."""

    location: Node
    precision: Node


def prior_of(term: Node, x: Node) -> Prior | None:
    """Where the term reads x through the square or the size of an affine residual, as location-scale families do.

    A prior that is not Gaussian gets the precision of its centre.
    """
    known = degrees(ancestors([term]), [x])
    slopes = adjoints(total(term), [x])
    norms = [node for node in slopes if node.primitive in (prim.SQR, prim.ABS) and known[node.args[0]] == 1]
    weights = substituted([slopes[node] for node in norms], {node: full(node.shape, 0.0) for node in norms})
    if not norms or x in ancestors(weights):
        return None
    seeds = {
        node.args[0]: multiply(-2, weight) if node.primitive is prim.SQR else multiply(weight, weight)
        for node, weight in zip(norms, weights, strict=True)
    }
    return Prior(_location(list(seeds), x), _squared_paths(seeds, x))


def _location(residuals: list[Node], x: Node) -> Node:
    """What is first subtracted from x itself."""
    own = {x}
    for node in ancestors(residuals):
        if node.primitive.is_move and len(node.args) == 1 and node.args[0] in own and node.size <= x.size:
            own.add(node)
        elif node.primitive in (prim.ADD, prim.SUB) and not own.isdisjoint(node.args):
            moved, other = sorted(node.args, key=lambda arg: arg not in own)
            if node.size == moved.size and x not in ancestors([other]):
                [location] = gradient(total(multiply(moved, other)), [x])
                return location if node.primitive is prim.SUB else negate(location)
    return constant(0.0)


def squared_multiplier(terms: Sequence[Node], x: Node) -> Node | None:
    """For each element, the square of what multiplies it before anything is added, if that varies."""
    ordered, region, last = ancestors(terms), {x}, dict[Node, None]()
    from_x = dependents(ordered, [x])
    for node in ordered:
        others = [arg for arg in node.args if arg not in region]
        if len(others) == len(node.args) or not from_x.isdisjoint(others):
            continue
        if node.primitive.is_product and others and _may_scale(node, others[0]):
            region.add(node)
            if not others[0].is_constant:
                behind = set(ancestors([node], [x]))
                last = dict.fromkeys([*(product for product in last if product not in behind), node])
        elif node.primitive.is_linear and (node.primitive.is_move or not others):
            region.add(node)
    return _squared_paths({node: full(node.shape, 1.0) for node in last}, x) if last else None


def _may_scale(product: Node, factor: Node) -> bool:
    return factor.is_constant or product.primitive is prim.MATMUL or bounds(factor)[0] >= 0


def _squared_paths(seeds: Mapping[Node, Node], x: Node) -> Node:
    """The diagonal of Jᵀ W J for affine nodes with the weights `seeds`, as if no two paths from an element met."""
    ordered = ancestors(seeds, [x])
    active = dependents(ordered, [x], smooth=True)
    # Scalar factors are kept apart, so that sums over the data fold.
    pending: dict[Node, dict[Node, Node]] = defaultdict(dict)

    def receive(node: Node, scalar: Node, weight: Node) -> None:
        if weight.size == 1:
            scalar, weight = multiply(scalar, reshape(weight, ())), constant(1.0)
        pending[node][scalar] = add(pending[node].get(scalar, 0), broadcast(weight, node.shape))

    one = constant(1.0)
    for node, weight in seeds.items():
        receive(node, one, weight.args[0] if weight.primitive is prim.BROADCAST else weight)
    for node in reversed(ordered):
        for scalar, weight in pending[node].items() if node is not x else ():
            if node.primitive is prim.MUL and (other := min(node.args, key=active.__contains__)).size == 1:
                own = max(node.args, key=active.__contains__)
                receive(own, multiply(scalar, apply(ps.sqr, reshape(other, ()))), weight)
            else:
                for arg, flow in _squared_flows(node, weight, active):
                    receive(arg, scalar, flow)
    return add(*(multiply(scalar, weight) for scalar, weight in pending[x].items()))


def _squared_flows(node: Node, weight: Node, active: set[Node]) -> list[tuple[Node, Node]]:
    if node.primitive is prim.SPARSE:
        return [(node.args[0], sparse_map(node.data.power(2).T.tocsr(), weight, node.args[0].shape))]
    if node.primitive.slopes:
        return [(arg, sum_to(weight, arg.shape)) for arg in node.args if arg in active]
    if not node.primitive.is_product:
        return list(pulled_back(node, weight, active))
    left, right = node.args
    own, squares = (left, apply(ps.sqr, right)) if left in active else (right, apply(ps.sqr, left))
    if node.primitive is prim.MUL:
        return [(own, sum_to(multiply(weight, squares), own.shape))]
    product = matmul(weight, swap_last(squares)) if own is left else matmul(swap_last(squares), weight)
    return [(own, sum_to(product, own.shape))]
