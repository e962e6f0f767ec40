"""Which nodes are affine or quadratic in a set of inputs."""

from collections.abc import Iterable, Mapping, Sequence

from pymc_laplace.tape.checks import constraints
from pymc_laplace.tape.elementwise import is_check
from pymc_laplace.tape.moves import MOVES
from pymc_laplace.tape.node import Node

NONLINEAR = 3
_LINEAR = MOVES | {"Add", "Sub", "Neg", "sum", "cumsum", "sparse"}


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
    if node.kind in _LINEAR or (node.kind == "Switch" and not args[0]):
        return max(args)
    if node.kind in ("Mul", "matmul"):
        return sum(args)
    return 2 * args[0] if node.kind == "Sqr" else NONLINEAR
