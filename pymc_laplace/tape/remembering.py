"""A program that factorises its matrices once for all points that share them.

A latent Gaussian process's Cholesky factor reads only the kernel's parameters, and costs n times as much as the rest.
Checks and chains ask for many latent values at each of a few values of those.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.node import Node, ancestors, fixed_parts
from pymc_laplace.tape.program import Program, cost_of

_WORTH_CALLS = 3
"""A factorisation must cost so many times the program's calls, since members are then taken one at a time."""
_MOST_KEPT, _KEPT_NUMBERS = 64, 8e6
"""Enough for a batch of chains and their proposals, within 64 MB."""


class Remembering(Program):
    """`rest` is what is left to do for each member, once the parts that read only the `held` inputs are known."""

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node], held: list[Node]) -> None:
        super().__init__(inputs, outputs)
        self.held, self._free = held, [node for node in inputs if node not in held]
        parts = fixed_parts(outputs, self._free)
        self.rest = Program([*self._free, *parts], outputs)
        kept = int(np.clip(_KEPT_NUMBERS / sum(node.size for node in parts), 1, _MOST_KEPT))
        self._parts_at = lru_cache(kept)(partial(_from_bytes, Program(held, parts)))

    def __call__(self, *arrays: Any) -> list[Array]:
        count, given = len(arrays[0]), dict(zip(self.inputs, arrays, strict=True))
        groups = defaultdict[tuple[bytes, ...], list[int]](list)
        for member in range(count):
            groups[tuple(given[node][member].tobytes() for node in self.held)].append(member)
        results = [np.empty((count, *node.shape), node.dtype) for node in self.outputs]
        for key, members in groups.items():
            found = self.rest(*(given[node][members] for node in self._free), *self._parts_at(key))
            for result, array in zip(results, found, strict=True):
                result[members] = array
        return results

    def absorb(self) -> None:
        self.rest.absorb()
        self.is_absorbing = True

    def batch_length(self, batched: Sequence[Node] | None = None) -> int:
        return self.rest.batch_length(self._free)


def _from_bytes(program: Program, key: tuple[bytes, ...]) -> list[Array]:
    pairs = zip(program.inputs, key, strict=True)
    return program(*(np.frombuffer(raw, node.dtype).reshape(1, *node.shape) for node, raw in pairs))


def remembering(program: Program) -> Program:
    """The program, or its twin if most of its work goes into matrices that read only some of its inputs."""
    if type(program) is not Program or program.cost < _WORTH_CALLS * program.overhead:
        return program
    ordered = ancestors(program.outputs)
    calls = [node for node in ordered if node.primitive is prim.OPAQUE]
    if not calls or not all(node.data.is_factorisation for node in calls):  # other Ops report failures by member
        return program
    behind = set(ancestors(calls))
    held, free = ([node for node in program.inputs if (node in behind) == is_held] for is_held in (True, False))
    if not free or 2 * cost_of(fixed_parts(program.outputs, free)) < program.cost:
        return program
    return Remembering(program.inputs, program.outputs, held)
