"""The Hessian of a list of terms, each by the best means that it allows."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from pymc_laplace.density.space import Space, flatten
from pymc_laplace.support.arrays import Array, blocks
from pymc_laplace.support.memory import require_dense_block
from pymc_laplace.tape import (
    Compiler,
    Entries,
    Node,
    NoDerivativeError,
    Program,
    Tangents,
    UnstructuredError,
    add,
    element_ids,
    gradient,
    is_transparent,
    multiply,
    placeholder,
    structured_entries,
    total,
)


def sum_of(terms: Sequence[Node]) -> Node:
    return add(*map(total, terms))


def partition[T](items: Sequence[T], works: Callable[[Sequence[T]], bool]) -> tuple[list[T], list[T]]:
    """The items for which `works` holds and the others, found by halving."""
    if not items or works(items):
        return list(items), []
    if len(items) == 1:
        return [], list(items)
    halves = partition(items[: len(items) // 2], works), partition(items[len(items) // 2 :], works)
    return halves[0][0] + halves[1][0], halves[0][1] + halves[1][1]


def dense_places(coordinates: Array) -> tuple[Array, Array]:
    count = len(coordinates)
    require_dense_block(count**2, count)
    return np.repeat(coordinates, count), np.tile(coordinates, count)


class Products:
    """A dense block from one Hessian-vector product for each parameter."""

    def __init__(self, terms: Sequence[Node], space: Space, fixed: Sequence[Node]) -> None:
        self._own = Space(space.behind(terms))
        self.rows, self.cols = dense_places(space.coordinates(self._own.variables))
        vectors = [placeholder(np.zeros(node.shape)) for node in self._own.nodes]
        slopes = gradient(sum_of(terms), self._own.nodes)
        products = gradient(sum_of(list(map(multiply, slopes, vectors))), self._own.nodes)
        self.program = Program([*space.nodes, *fixed, *vectors], products)
        self._length = max(16, self.program.batch_length(vectors))

    def __call__(self, arrays: Sequence[Array]) -> Array:
        size = self._own.size
        result = np.empty((size, size))
        for block in blocks(size, self._length):
            vectors = np.eye(block.stop - block.start, size, block.start)
            result[block] = flatten(self.program.safely(*arrays, *self._own.split(vectors)))
        return result.ravel() / 2


class Hessian:
    """The entries of M, where the Hessian with respect to `space` is M + Mᵀ; see `linalg.layout`.

    Terms that PyTensor cannot differentiate twice are left to the caller, in `remaining`.
    """

    def __init__(
        self,
        terms: Sequence[Node],
        space: Space,
        fixed: Sequence[Node] = (),
        tangents: Tangents | None = None,
        compiler: Compiler = Program,
    ) -> None:
        self._space, self._fixed, self._tangents = space, fixed, tangents or Tangents(terms, space.nodes)
        self._entries: list[Entries] = []
        self._products: list[Products] = []
        _, unstructured = partition(terms, self._try_structure)
        _, self.remaining = partition(unstructured, self._try_products)
        parts: list[Entries | Products] = [*self._entries, *self._products]
        self.rows = np.concatenate([np.zeros(0, int), *(part.rows for part in parts)])
        self.cols = np.concatenate([np.zeros(0, int), *(part.cols for part in parts)])
        self.extra = self._tangents.extra
        sums = [block.values for bundle, _ in self._tangents.sums for block in bundle]
        self._program = compiler([*space.nodes, *fixed], [*(entries.values for entries in self._entries), *sums])

    @property
    def cost(self) -> float:
        dense = sum(part.program.overhead + part.program.cost * len(part.rows) ** 0.5 for part in self._products)
        return self._program.cost + self._program.overhead + dense + 10 * len(self.rows)

    def _try_structure(self, terms: Sequence[Node]) -> bool:
        output = sum_of(terms)
        try:
            if is_transparent(output, self._space.nodes):
                self._entries += structured_entries(output, self._space.nodes, self._tangents)
                return True
        except UnstructuredError:
            pass
        return False

    def _try_products(self, terms: Sequence[Node]) -> bool:
        try:
            self._products.append(Products(terms, self._space, self._fixed))
        except NoDerivativeError:
            return False
        return True

    def __call__(self, arrays: Sequence[Array]) -> tuple[Array, Array]:
        """The entries' values, and the long sums that the extra coordinates stand for."""
        results = iter(self._program.safely(*arrays))
        values = [next(results)[0] for _ in self._entries] + [part(arrays) for part in self._products]
        return np.concatenate([np.zeros(0), *values]), self._sums(results)

    def _sums(self, slopes: Iterator[Array]) -> Array:
        """A later one may read an earlier one."""
        size, width, done = self._space.size, self._space.size + self.extra, 0
        sums = np.zeros((self.extra, size))
        for bundle, shape in self._tangents.sums:
            rows = np.zeros((math.prod(shape), width))
            for block in bundle:
                places, values = np.broadcast_arrays(block.cols + width * element_ids(shape), next(slopes)[0])
                rows += np.bincount(places.ravel(), values.ravel(), rows.size).reshape(rows.shape)
            sums[done : done + len(rows)] = rows[:, :size] + rows[:, size : size + done] @ sums[:done]
            done += len(rows)
        return sums
