"""A term whose rows each change once as one number grows, as they do at a change point."""

import numpy as np

from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.node import Node, ancestors
from pymc_laplace.tape.program import Program
from pymc_laplace.tape.structure.dependence import Dependence

_ORDERINGS = (prim.LT, prim.LE, prim.GT, prim.GE)


def steps_of(term: Node, x: Node, values: Array) -> Array | None:
    """For each element, the number of the first of x's `values` at which it is as at the last; 0 if it never changes.

    None unless the term reads x only through comparisons with data, and each element through those that turn together.
    """
    tests = [node for node in ancestors([term]) if _compares_with_data(node, x)]
    if not tests or x in ancestors([term], tests):
        return None
    turns, *others = (_turns(test, x, values) for test in tests)
    if turns is None or any(other is None or not np.array_equal(other, turns) for other in others):
        return None
    reads = Dependence([term], tests, is_shared=True).reads[term]
    return None if ((reads.last >= 0) & (reads.first != reads.last)).any() else np.append(turns, 0)[reads.last]


def _compares_with_data(node: Node, x: Node) -> bool:
    if node.primitive not in _ORDERINGS or not any(arg.is_constant for arg in node.args):
        return False
    inputs = [other for other in ancestors([node]) if other.primitive is prim.INPUT]
    return inputs == [x] and all(arg.is_constant or arg.size == 1 for arg in node.args)


def _turns(test: Node, x: Node, values: Array) -> Array | None:
    """By bisection, if what is compared with the data only rises or only falls."""
    [moving] = (arg for arg in test.args if not arg.is_constant)
    levels = Program([x], [moving])(values)[0].ravel()
    if not ((levels[1:] >= levels[:-1]).all() or (levels[1:] <= levels[:-1]).all()):
        return None

    def outcomes(numbers: Array) -> Array:
        return test.kernel(*(levels[numbers] if arg is moving else arg.value.ravel() for arg in test.args))

    low, high = np.zeros(test.size, int), np.full(test.size, len(levels) - 1)
    last = outcomes(high)
    while (low < high).any():
        is_last = outcomes(middle := (low + high) // 2) == last
        low, high = np.where(is_last, low, middle + 1), np.where(is_last, middle, high)
    return high
