"""Which nodes are affine or quadratic in a set of inputs."""

from collections.abc import Sequence

from pymc_laplace.tape.elementwise import is_check
from pymc_laplace.tape.moves import MOVES
from pymc_laplace.tape.node import Node

NONLINEAR = 3
_LINEAR = MOVES | {"Add", "Sub", "Neg", "sum", "cumsum", "sparse"}


def degrees(ordered: Sequence[Node], inputs: Sequence[Node]) -> dict[Node, int]:
    """The polynomial degree, up to `NONLINEAR`, of each node that depends on `inputs`."""
    known = dict.fromkeys(inputs, 1)
    for node in ordered:
        if any(arg in known for arg in node.args):
            known[node] = min(NONLINEAR, _degree(node, [known.get(arg, 0) for arg in node.args]))
    return known


def _degree(node: Node, args: list[int]) -> int:
    if is_check(node):
        return args[1]
    if node.kind in _LINEAR or (node.kind == "Switch" and not args[0]):
        return max(args)
    if node.kind in ("Mul", "matmul"):
        return sum(args)
    return 2 * args[0] if node.kind == "Sqr" else NONLINEAR
