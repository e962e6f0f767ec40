"""The flat vector of unconstrained parameters, and functions of it."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_laplace.support import progress, threads
from pymc_laplace.support.arrays import Array, Shape, blocks
from pymc_laplace.tape import (
    Compiler,
    Node,
    OpError,
    Program,
    abbreviated,
    ancestors,
    element_ids,
    flip,
    quickest,
    remembering,
    side_by_side,
)

_WORTH_THREADS = 5e7
_MOST_DESCRIBED = 12
"""The variables that fit in a message."""


@dataclass(frozen=True, eq=False)
class Variable:
    """A free variable: the user's name, PyMC's random and value variables, and the tape's input."""

    name: str
    rv: Any
    value: Any
    transform: Any
    node: Node

    @property
    def is_discrete(self) -> bool:
        return self.node.dtype != float

    @property
    def shape(self) -> Shape:
        return self.node.shape[::-1]

    @property
    def transform_name(self) -> str:
        return getattr(self.transform, "name", "")

    @property
    def size(self) -> int:
        return self.node.size


class Space:
    def __init__(self, variables: Iterable[Variable]) -> None:
        self.variables = list(variables)
        self.nodes = [variable.node for variable in self.variables]
        ends = list(itertools.accumulate((variable.size for variable in self.variables), initial=0))
        self.spans = dict(zip(self.variables, itertools.starmap(slice, itertools.pairwise(ends)), strict=True))
        self.size = ends[-1]
        self.owner_numbers = np.arange(len(self.variables)).repeat(np.diff(ends))
        """For each coordinate, the place of its variable."""
        self.is_discrete = np.array([variable.is_discrete for variable in self.variables], bool)[self.owner_numbers]

    @property
    def shapes(self) -> dict[str, Shape]:
        return {variable.name: variable.shape for variable in self.variables}

    def split(self, points: Array, variables: Iterable[Variable] | None = None) -> list[Array]:
        """Flat points as the tape's inputs."""
        chosen = self.variables if variables is None else variables
        return [np.ascontiguousarray(flip(self._values(points, variable))) for variable in chosen]

    def _values(self, points: Array, variable: Variable) -> Array:
        values = points[:, self.spans[variable]].reshape(len(points), *variable.shape)
        return values.astype(variable.node.dtype) if variable.is_discrete else values

    def evaluate(self, outputs: Sequence[Node], points: Array, noise: Node, rng: np.random.Generator) -> list[Array]:
        """As a `Function`, but an output that is one of the continuous variables is a view of `points`."""
        views = {v.node: self._values(points, v) for v in self.variables if v.node in outputs}
        own = [views.pop(node, None) for node in outputs]
        computed = iter(
            Function(self, [node for node, view in zip(outputs, own, strict=True) if view is None], noise)(points, rng)
        )
        return [next(computed) if view is None else view for view in own]

    def coordinates(self, variables: Iterable[Variable]) -> Array:
        spans = [self.spans[variable] for variable in variables]
        return np.concatenate([np.arange(span.start, span.stop) for span in spans] or [np.zeros(0, int)])

    def places(self, variable: Variable) -> Array:
        """The coordinate of each of the variable's elements, in the tape's order."""
        return element_ids(variable.shape, self.spans[variable].start).T.ravel()

    def behind(self, outputs: Iterable[Node]) -> list[Variable]:
        """The variables that `outputs` depend on."""
        needed = set(ancestors(outputs))
        return [variable for variable in self.variables if variable.node in needed]

    def describe(self, point: Array) -> str:
        """A flat point, by the names of PyMC's value variables."""
        values = ((v.value.name, point[span].reshape(v.shape)) for v, span in self.spans.items())
        return ", ".join(f"{name} = {abbreviated(value)}" for name, value in itertools.islice(values, _MOST_DESCRIBED))

    def owners(self, coordinates: Iterable[int]) -> Iterator[tuple[Variable, int]]:
        starts = [span.start for span in self.spans.values()]
        for coordinate in coordinates:
            slot = int(np.searchsorted(starts, coordinate, side="right")) - 1
            yield self.variables[slot], coordinate - starts[slot]


def flatten(arrays: Sequence[Array]) -> Array:
    """Batched tape arrays, side by side, each in PyTensor's order of elements."""
    return side_by_side([flip(array) for array in arrays])


class Function:
    """Tape outputs at any number of flat points, computed in blocks and returned in PyTensor's axis order."""

    def __init__(
        self, space: Space, outputs: Sequence[Node], noise: Node | None = None, compiler: Compiler = Program
    ) -> None:
        self._used = space.behind(outputs)
        program = compiler([*(variable.node for variable in self._used), *([noise] if noise else [])], outputs)
        self.program = program if noise else remembering(program)
        self._space, self._outputs, self._length = space, outputs, self.program.batch_length()

    def __call__(self, points: Array, rng: np.random.Generator | None = None) -> list[Array]:
        results = [flip(np.empty((len(points), *node.shape), node.dtype)) for node in self._outputs]

        program = quickest(self.program, len(points))

        def fill(block: slice) -> int:
            noise = [np.full(block.stop - block.start, rng)] if rng else []
            try:
                arrays = program(*self._space.split(points[block], self._used), *noise)
            except OpError as error:
                point = self._space.describe(points[block][error.member])
                raise OpError(f"{error} The point was {point}.") from error.__cause__
            for result, array in zip(results, arrays, strict=True):
                result[block] = flip(array)
            return block.stop

        length = program.threaded_length() if len(points) * program.cost > _WORTH_THREADS else None
        serial = self._length if program is self.program else program.batch_length()
        with threads.mapper(bool(length)) as each:
            for done in each(fill, blocks(len(points) if results else 0, length or serial)):
                progress.advance(done, len(points))
        return results

    def flat(self, points: Array, rng: np.random.Generator | None = None) -> Array:
        parts = [array.reshape(len(points), math.prod(array.shape[1:])) for array in self(points, rng)]
        return np.hstack(parts) if parts else points[:, :0]
