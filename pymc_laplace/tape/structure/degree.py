"""Which nodes are affine or quadratic in a set of inputs."""

from collections.abc import Iterable, Mapping, Sequence

from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.elementwise import is_check
from pymc_laplace.tape.node import Node
from pymc_laplace.tape.structure.constraints import constraints

NONLINEAR = 3
"""Stands for every degree above 2, and for what is no polynomial."""


def degrees(ordered: Sequence[Node], inputs: Iterable[Node]) -> dict[Node, int]:
    """The polynomial degree, up to `NONLINEAR`, of each node that depends on `inputs`."""
    known = dict.fromkeys(inputs, 1)
    for node in ordered:
        if node not in known and any(arg in known for arg in node.args):
            known[node] = degree_of(node, known)
    return known


def degree_of(node: Node, known: Mapping[Node, int]) -> int:
    return min(NONLINEAR, _degree(node, known))


def _degree(node: Node, known: Mapping[Node, int]) -> int:
    args = [known.get(arg, 0) for arg in node.args]
    if is_check(node) and args[0]:
        return NONLINEAR if any(condition in known for condition in constraints(node)) else args[1]
    if node.primitive.is_linear or (node.primitive is prim.SWITCH and not args[0]):
        return max(args)
    if node.primitive.is_product:
        return sum(args)
    return 2 * args[0] if node.primitive.form is prim.Form.SQUARE else NONLINEAR
