"""Running a tape."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from pymc_laplace.linalg.gram import BLAS_GAIN
from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.kernels import absorbing_multiply
from pymc_laplace.tape.node import Node, ancestors, compact, dependents
from pymc_laplace.tape.tiles import Tiling

CACHED_ELEMENTS = 2**16
"""Batches are cut so that the largest intermediate array has about this many elements."""
MOST_ELEMENTS = 2**21
"""Even to amortise its calls, no intermediate array grows past this many elements: 16 MB."""
STEP_COST = 1_000
"""One NumPy call costs about as much as this many elements."""
_LONG_CALL, _SERIAL_PRODUCT = 1e5, 5e5
"""A call of this many elements outlasts a change of the GIL's owner; OpenBLAS keeps such a product on one thread."""
_AMORTISED = 10
"""A batch should do this many times the work of its calls."""
_STRETCH_FOR_THREADS, _SHORTEST_CALL = 5, _LONG_CALL / 4
"""For threads' sake a batch may leave the cache by this factor. Calls shorter than that gain nothing from them."""
_MOST_UNTILED, _TILED_BATCH = 0.6, 32
"""The share of elements that may still be stored whole if tiles are to gain; and a batch that keeps the BLAS busy."""


class Program:
    """Computes `outputs` from `inputs`, which may be any nodes. Arrays carry a batch axis."""

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> None:
        given = {node: slot for slot, node in enumerate(inputs)}
        needed = [node for node in ancestors(outputs, inputs) if node not in given]
        if any(node.primitive is prim.INPUT for node in needed):
            raise AssertionError("an output depends on an input that the program is not given")
        slots = given | {node: len(inputs) + slot for slot, node in enumerate(needed)}
        self.inputs, self.outputs, self._slots = inputs, outputs, [*inputs, *needed]
        self._nodes = [node for node in needed if node.kernel]
        operands = {arg for node in self._nodes if node.primitive.is_elementwise for arg in node.args}
        self._stored = [None if node.kernel else node.packed if node in operands else node.data for node in needed]
        self._outputs = [slots[node] for node in outputs]
        last_use = {arg: node for node in self._nodes for arg in node.args}
        for node in outputs:
            last_use.pop(node, None)
        self._steps = [
            (
                node.kernel,
                [slots[arg] for arg in node.args],
                slots[node],
                [slots[a] for a in node.args if last_use.get(a) is node],
            )
            for node in self._nodes
        ]
        self.is_absorbing = False

    def absorb(self) -> None:
        """Switch to `absorbing_multiply`, which is slower."""
        pairs = zip(self._nodes, self._steps, strict=True)
        self._steps = [(absorbing_kernel(node), *step[1:]) for node, step in pairs]
        self.is_absorbing = True

    def __call__(self, *arrays: Any) -> list[Array]:
        with np.errstate(all="ignore"):
            if self.is_absorbing or not self._tiling:
                return self.run(arrays)
            values: dict[Node, Any] = dict(zip(self._slots, [*arrays, *self._stored], strict=True))
            self._tiling.run(values)
            return [values[node] for node in self.outputs]

    @cached_property
    def _tiling(self) -> Tiling | None:
        """If most of the work is on many rows."""
        tiling = Tiling.of(self._nodes, self.outputs)
        sizes = [sum(node.size for node in nodes) for nodes in (tiling.whole, self._nodes)] if tiling else [1, 0]
        return tiling if sizes[0] < _MOST_UNTILED * sizes[1] else None

    def safely(self, *arrays: Any) -> list[Array]:
        """For derivatives at a point of finite density: a NaN there is a zero times an infinity."""
        results = self(*arrays)
        if self.is_absorbing or not any(np.isnan(compact(result)).any() for result in results):
            return results
        self.absorb()
        return self(*arrays)

    def run(self, arrays: Sequence[Any]) -> list[Array]:
        values: list[Any] = [*arrays, *self._stored]
        for kernel, args, slot, dead in self._steps:
            values[slot] = kernel(*[values[arg] for arg in args])
            for arg in dead:
                values[arg] = None
        return [values[slot] for slot in self._outputs]

    def disturbed(self, arrays: Sequence[Array], sizes: Array) -> list[Array]:
        """With a random relative error in every elementwise result. Its size for each member is in `sizes`."""
        values: list[Any] = [*arrays, *self._stored]
        factors = 1 + sizes * np.random.default_rng(0).uniform(-1, 1, (len(self._nodes), len(sizes)))
        for node, factor, (kernel, args, slot, dead) in zip(self._nodes, factors, self._steps, strict=True):
            values[slot] = kernel(*[values[arg] for arg in args])
            if node.primitive.rounds:
                values[slot] *= factor.reshape(-1, *(1,) * node.ndim)
            for arg in dead:
                values[arg] = None
        return [values[slot] for slot in self._outputs]

    @cached_property
    def cost(self) -> float:
        """The work for one member of a large batch, in elementwise operations: about a nanosecond each."""
        return float(sum(cost_of_node(node) for node in self._nodes))

    @property
    def overhead(self) -> float:
        """The work for a call, whatever its batch."""
        return STEP_COST * sum(node.data.calls if node.primitive is prim.OPAQUE else 1 for node in self._nodes)

    def batch_length(self, batched: Sequence[Node] | None = None) -> int:
        """Short enough to stay in cache, yet long enough to amortise calls and the reading of large matrices."""
        varying = self._nodes if batched is None else dependents(self._nodes, batched)
        if self._tiling and not self.is_absorbing:
            stored = max((node.size for node in self._tiling.whole if batched is None or node in varying), default=1)
            return int(np.clip(MOST_ELEMENTS // (stored + 1), 1, _TILED_BATCH))
        largest = max((node.size for node in varying), default=1) + 1
        matrices = [
            arg.size for node in self._nodes if node.primitive is prim.MATMUL for arg in node.args if arg.is_constant
        ]
        amortised = max(_AMORTISED * self.overhead // (self.cost + 1), max(matrices, default=0) // largest)
        return int(max(1, CACHED_ELEMENTS // largest, min(amortised, MOST_ELEMENTS // largest)))

    def threaded_length(self) -> int | None:
        """A batch length at which threads gain: calls outlast a change of the GIL's owner, and the BLAS stays serial.

        None if there is none, or if a step runs code that may not be thread-safe.
        """
        if not self._nodes or self._tiling or any(node.primitive in (prim.OPAQUE, prim.RANDOM) for node in self._nodes):
            return None
        per_call, shortest = (self.cost + 1) / len(self._nodes), self.batch_length()
        product = max(
            (node.size * node.args[0].shape[-1] for node in self._nodes if node.primitive is prim.MATMUL), default=1
        )
        length = int(
            min(
                np.clip(_LONG_CALL / per_call, shortest, _STRETCH_FOR_THREADS * shortest),
                _SERIAL_PRODUCT / max(product, 1),
            )
        )
        return length if length * per_call > _SHORTEST_CALL else None


type Compiler = Callable[[Sequence[Node], Sequence[Node]], Program]
"""`Program` itself, or a back end."""


def cost_of(outputs: Sequence[Node]) -> float:
    """As `Program.cost`, from the tape's inputs."""
    return float(sum(cost_of_node(node) for node in ancestors(outputs) if node.kernel))


def examples(nodes: Sequence[Node]) -> list[Array]:
    """The nodes' values, without a batch axis, when each input has its example value."""
    inputs = [node for node in ancestors(nodes) if node.primitive is prim.INPUT]
    return [array[0, ...] for array in Program(inputs, nodes)(*(node.data for node in inputs))]


def absorbing_kernel(node: Node) -> Any:
    if node.primitive is prim.OPAQUE:
        return node.data.absorbing or node.kernel
    return absorbing_multiply if node.kernel is np.multiply else node.kernel


def cost_of_node(node: Node) -> float:
    if node.primitive is prim.MATMUL:
        return node.size * (1 + node.args[0].shape[-1] / BLAS_GAIN)
    if node.primitive is prim.GRAM:
        return node.args[2].size * (1 + node.args[0].shape[0] * node.args[1].shape[0] / BLAS_GAIN)
    if node.primitive is prim.OPAQUE:
        return node.data.cost
    return node.primitive.cost * max([node.size, *(arg.size for arg in node.args)])
