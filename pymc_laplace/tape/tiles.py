"""A program over many rows, run on one tile of them at a time.

Its arrays then stay in cache from step to step. Steps that keep the rows apart are `local`, and sums over the rows are
added up from the tiles. Any other step sees whole arrays, between two rounds of tiles.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from pymc_laplace.support.arrays import Array, blocks
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.kernels import Kernel
from pymc_laplace.tape.node import Node

FEWEST_ROWS = 2**16
"""With fewer, a batch fits in the outer cache as it is, and tiles gain nothing."""
_ELEMENTS, _SHORTEST = 2**15, 2**9
"""A tile's arrays take 256 kB, but shorter rows than these slow NumPy down."""
_COMBINED = {
    prim.SUM: np.add,
    prim.MATMUL: np.add,
    prim.PEAK: np.maximum,
    prim.ALL: np.logical_and,
    prim.ANY: np.logical_or,
}

type Maker = Callable[[slice], Kernel]
"""The kernel for one tile."""


class _Step(NamedTuple):
    """`axes` has the axis along which each argument is cut, or None."""

    node: Node
    maker: Maker
    axes: tuple[int | None, ...]
    is_local: bool


class Tiling:
    """Of the `nodes`, which are in order and have kernels."""

    def __init__(self, nodes: Sequence[Node], outputs: Sequence[Node], rows: int) -> None:
        steps = {node: step for node in nodes if (step := _step_for(node, rows))}
        local = {node for node, step in steps.items() if step.is_local}
        stages: dict[Node, int] = defaultdict(int)  # rounds of tiles are odd, and whole steps even
        for node in nodes:
            ready = max(stages[arg] + (arg in steps and not (arg in local and node in steps)) for arg in node.args)
            stages[node] = ready + (ready % 2 != (node in steps))
        read_later = {arg for node in nodes for arg in node.args if stages[arg] != stages[node]}.union(outputs)
        self.whole = [node for node in nodes if node not in local or node in read_later]
        by_stage = (
            [node for node in nodes if stages[node] == stage] for stage in sorted({stages[node] for node in nodes})
        )
        self._parts = [
            part
            for own in by_stage
            for part in ([_Round([steps[x] for x in own], read_later, rows)] if own[0] in steps else map(_Whole, own))
        ]
        self._last_use = {arg: part for part in self._parts for arg in part.inputs if arg not in outputs}

    @classmethod
    def of(cls, nodes: Sequence[Node], outputs: Sequence[Node]) -> Tiling | None:
        """Along the long axis that most nodes end in."""
        lengths = Counter(node.shape[-1] for node in nodes if node.ndim and node.shape[-1] >= FEWEST_ROWS)
        return cls(nodes, outputs, lengths.most_common(1)[0][0]) if lengths else None

    def run(self, values: dict[Node, Any]) -> None:
        """`values` holds the inputs and the constants, and gains the outputs."""
        for part in self._parts:
            part.run(values)
            for arg in part.inputs:
                if self._last_use.get(arg) is part:
                    del values[arg]


class _Whole:
    def __init__(self, node: Node) -> None:
        self._node, self.inputs = node, set(node.args)

    def run(self, values: dict[Node, Any]) -> None:
        values[self._node] = self._node.kernel(*(values[arg] for arg in self._node.args))


class _Round:
    def __init__(self, steps: list[_Step], kept: Collection[Node], rows: int) -> None:
        own = {step.node for step in steps}
        reads = [list(zip(step.node.args, step.axes, strict=True)) for step in steps]
        self._given = list(dict.fromkeys(read for each in reads for read in each if read[0] not in own))
        slots = {read: slot for slot, read in enumerate([*self._given, *((step.node, -1) for step in steps)])}
        self._args = [[slots[read] for read in each] for each in reads]
        self._results = [(step, slots[step.node, -1]) for step in steps if step.node in kept or not step.is_local]
        last = {slot: number for number, args in enumerate(self._args) for slot in args}
        for _, slot in self._results:
            last.pop(slot, None)
        self._dead = [[slot for slot in args if last.get(slot) == number] for number, args in enumerate(self._args)]
        self.inputs, self._rows = {arg for arg, _ in self._given}, rows
        self._lines = max((step.node.size // rows for step in steps if step.is_local), default=1)
        self._tiles = cache(partial(_tiles, steps, rows))

    def run(self, values: dict[Node, Any]) -> None:
        batch = max(len(values[arg]) for arg in self.inputs)
        length = max(_SHORTEST, _ELEMENTS // max(1, batch * self._lines))
        for span, kernels in self._tiles(1 << length.bit_length() - 1):
            arrays: list[Any] = [_cut(values[arg], axis, span) for arg, axis in self._given]
            for kernel, args, dead in zip(kernels, self._args, self._dead, strict=True):
                arrays.append(kernel(*[arrays[arg] for arg in args]))
                for arg in dead:
                    arrays[arg] = None
            for step, slot in self._results:
                self._collect(values, step, span, arrays[slot])

    def _collect(self, values: dict[Node, Any], step: _Step, span: slice, part: Array) -> None:
        node = step.node
        if not step.is_local:
            values[node] = _COMBINED[node.primitive](values[node], part) if span.start else part
            return
        if not span.start:
            values[node] = np.empty((len(part), *node.shape), part.dtype)
        elif len(part) > len(values[node]):  # a switch may pass on an argument that the batch shares
            values[node] = values[node].repeat(len(part), axis=0)
        values[node][..., span] = part


def _tiles(steps: list[_Step], rows: int, length: int) -> list[tuple[slice, list[Kernel]]]:
    return [(span, [step.maker(span) for step in steps]) for span in blocks(rows, length)]


def _cut(array: Array, axis: int | None, span: slice) -> Array:
    return array if axis is None else array[..., span] if axis == -1 else array[..., span, :]


def _step_for(node: Node, rows: int) -> _Step | None:
    def is_long(x: Node) -> bool:
        return x.shape[-1:] == (rows,) and rows not in x.shape[:-1] and x.size > 0

    axes: tuple[int | None, ...] = tuple(-1 if is_long(arg) else None for arg in node.args)
    kind, same = node.primitive, partial(_same, node.kernel)
    if kind in _COMBINED and axes[0] and node.shape[-1:] != (rows,) and kind is not prim.MATMUL:
        return _Step(node, same, axes, is_local=False)
    if kind is prim.MATMUL and axes == (-1, None):
        return _Step(node, same, (-1, -2), is_local=False)
    if not is_long(node):
        return None
    is_rowwise = kind in (*_COMBINED, prim.FROZEN, prim.CAST) or (kind is prim.TRANSPOSE and axes[0])
    if kind.is_elementwise or (is_rowwise and axes in ((-1,), (None, -1))):
        return _Step(node, same, axes, is_local=True)
    if kind is prim.BROADCAST or (kind is prim.RESHAPE and axes[0]):
        return _Step(node, partial(_resized, node), axes, is_local=True)
    if kind is prim.GATHER and (maker := _gather(node, axes)):
        return _Step(node, maker, axes, is_local=True)
    return None


def _same(kernel: Kernel, span: slice) -> Kernel:
    return kernel


def _resized(node: Node, span: slice) -> Kernel:
    return Node(node.primitive, (*node.shape[:-1], span.stop - span.start), node.dtype, node.args).kernel


def _gather(node: Node, axes: tuple[int | None, ...]) -> Maker | None:
    """None unless each row takes only its own elements of the long sources."""
    rows = node.shape[-1]
    index = node.data.reshape(-1, rows)
    if len(lines := list(_whole_lines(node, index, axes))) == len(index):
        return lambda span: partial(_copy_lines, lines, (*node.shape[:-1], span.stop - span.start))
    if axes == (None,):
        return lambda span: partial(_take, np.ascontiguousarray(node.data[..., span]))
    if axes == (-1,) and not ((index - np.arange(rows)) % rows).any():
        return lambda span: partial(
            _take, node.data[..., span] // rows * len(own := np.arange(span.stop - span.start)) + own
        )
    return None


def _whole_lines(node: Node, index: Array, axes: tuple[int | None, ...]) -> Iterator[tuple[int, int, int]]:
    """For as long as each line is a long source's line, or one element: that source, its lines, and which one."""
    starts, rows = np.cumsum([0, *(arg.size for arg in node.args)]), index.shape[1]
    for line in index:
        source = int(np.searchsorted(starts, line[0], side="right")) - 1
        length = rows if axes[source] else 1
        number, offset = divmod(int(line[0] - starts[source]), length)
        if offset or not (np.diff(line) == bool(axes[source])).all():
            return
        yield source, node.args[source].size // length, number


def _copy_lines(lines: list[tuple[int, int, int]], shape: tuple[int, ...], *arrays: Array) -> Array:
    result = np.empty((max(map(len, arrays)), len(lines), shape[-1]), np.result_type(*arrays))
    for place, (source, count, number) in enumerate(lines):
        result[:, place] = arrays[source].reshape(len(arrays[source]), count, -1)[:, number]
    return result.reshape(len(result), *shape)


def _take(index: Array, array: Array) -> Array:
    return array.reshape(len(array), -1).take(index, axis=1)
