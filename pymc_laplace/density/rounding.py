"""How much of a log density may be rounding error.

Far from the mode, huge terms can cancel to a value that is all error, and that may lie above the mode's. To first
order, the error is the machine epsilon times the size of each intermediate value, times the total's derivative with
respect to it (a running error bound: Higham 2002, Accuracy and Stability of Numerical Algorithms, section 3.3).
"""

import sys
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pymc_laplace.density.density import Density
from pymc_laplace.density.hessian import partition, sum_of
from pymc_laplace.support.arrays import BLOCK_ELEMENTS, Array, blocks
from pymc_laplace.tape import Node, NoDerivativeError, Program, adjoints, side_by_side


class Rounding:
    def __init__(self, density: Density) -> None:
        self._density = density

    def __call__(self, points: Array) -> Array:
        """The largest single contribution to each point's error."""
        worst, program = np.zeros(len(points)), self._values_and_adjoints
        for block in blocks(len(points), max(1, BLOCK_ELEMENTS // (1 + sum(node.size for node in program.outputs)))):
            arrays = program(*self._density.space.split(points[block]))
            sizes = np.abs(side_by_side(list(map(np.multiply, arrays[::2], arrays[1::2]))))
            worst[block] = sizes.max(axis=1, initial=0, where=np.isfinite(sizes))
        return sys.float_info.epsilon * worst

    @cached_property
    def _values_and_adjoints(self) -> Program:
        space, pairs = self._density.space, list[Node]()

        def add(terms: Sequence[Node]) -> bool:
            try:
                found = adjoints(sum_of(terms), space.nodes)
            except NoDerivativeError:
                return False
            pairs.extend(part for pair in found.items() for part in pair)
            return True

        partition(self._density.split_terms, add)
        return Program(space.nodes, pairs)
