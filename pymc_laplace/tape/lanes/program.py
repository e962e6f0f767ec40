"""Running a plan, in a table whose rows are used again once nothing reads them."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from pymc_laplace.support.arrays import Array, blocks
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.lanes.loop import LANES, new_table, product_loop
from pymc_laplace.tape.lanes.plan import ONE, KernelCall, Plan, Product, Step, Sums
from pymc_laplace.tape.node import Node, compact
from pymc_laplace.tape.program import STEP_COST, absorbing_kernel, cost_of_node

_PRODUCT_COST, _BLAS_COST, _COPY_COST = 0.15, 0.03, 2
"""For one point, in a tape's units: a product in the loop, one in the BLAS, and an element that changes its layout."""
_CALLS_FOR_A_KERNEL = 3
"""It is called with views, and its result is copied."""


class LaneProgram:
    """From flat points to flat outputs. A product in which a NaN arises counts as zero."""

    def __init__(self, plan: Plan, dtype: Any) -> None:
        self._places = _packed(plan)
        self._table = new_table(self._places.max() + 1, dtype)
        self._table[ONE] = 1
        self._inputs, self._outputs = self._view(plan.inputs), self._view(plan.outputs)
        self._steps: list[Callable[[], Any]] = []
        for kind, run in itertools.groupby(plan.steps, type):
            steps: list[Any] = list(run)
            self._steps += self._loop(steps) if kind is Sums else map(self._step, steps)

    def __call__(self, points: Array, shared: Array) -> Array:
        """`shared` holds the last inputs, which are the same for all points."""
        results, width = np.empty((len(points), len(self._outputs)), points.dtype), points.shape[1]
        self._inputs[width:] = shared[:, None]
        for block in blocks(len(points), LANES):
            count = block.stop - block.start
            self._inputs[:width, :count] = points[block].T
            self._inputs[:width, count:] = self._inputs[:width, :1]
            for step in self._steps:
                step()
            results[block] = self._outputs[:, :count].T
        return results

    def _view(self, block: range) -> Array:
        return self._table[self._places[block.start] if block else 0 :][: len(block)]

    def _loop(self, steps: list[Sums]) -> list[Callable[[], None]]:
        weights, left, right = map(np.concatenate, zip(*(step.products for step in steps), strict=True))
        targets = np.concatenate([step.block.start + step.owners for step in steps])
        places = np.column_stack([*self._places[[left, right, targets]], np.diff(targets, prepend=-1) == 0])
        return [product_loop(self._table, weights, places)] if len(weights) else []

    def _step(self, step: Product | KernelCall) -> Callable[[], Any]:
        if isinstance(step, Product):
            matrix = np.array(step.matrix, self._table.dtype, copy=None if step.matrix.flags.forc else True)
            source = self._view(step.source).reshape(matrix.shape[1], -1)
            return partial(np.matmul, matrix, source, self._view(step.block).reshape(len(matrix), -1))
        node, kernel = step.node, absorbing_kernel(step.node)
        args = [self._argument(node, *pair) for pair in zip(node.args, step.sources, strict=True)]
        results = [(result.data, self._batch_first(result, block)) for result, block in step.results.items()]
        if node.primitive is prim.OPAQUE:
            return partial(_call_in_double, kernel, args, [arg.dtype for arg in node.args], results)
        dtypes = [array.dtype if arg.dtype == float else arg.dtype for array, arg in zip(args, node.args, strict=True)]
        if isinstance(kernel, np.ufunc) and dtypes == [array.dtype for array in args]:
            return partial(kernel, *args, out=results[0][1], casting="unsafe")
        return partial(_call, kernel, args, dtypes, results[0][1])

    def _argument(self, user: Node, arg: Node, block: range | None) -> Array:
        if block is not None:
            return self._batch_first(arg, block)
        if arg.dtype != float or user.primitive is prim.OPAQUE:
            return arg.data
        return np.broadcast_to(compact(arg.data).astype(self._table.dtype), arg.data.shape)

    def _batch_first(self, node: Node, block: range) -> Array:
        return np.moveaxis(self._view(block).reshape(*node.shape, LANES), -1, 0)


def _call(kernel: Callable[..., Array], args: list[Array], dtypes: list[Any], result: Array) -> None:
    result[...] = kernel(*[array.astype(dtype, copy=False) for array, dtype in zip(args, dtypes, strict=True)])


def _call_in_double(kernel: Any, args: list[Array], dtypes: list[Any], results: list[tuple[int, Array]]) -> None:
    items = kernel(*[array.astype(dtype, "C", copy=False) for array, dtype in zip(args, dtypes, strict=True)])
    for slot, result in results:
        result[...] = items[slot]


def cost_of_plan(plan: Plan) -> float:
    """For one point of a full batch, calls included."""
    return _COPY_COST * (len(plan.inputs) + len(plan.outputs)) + sum(map(_cost, plan.steps))


def _cost(step: Step) -> float:
    if isinstance(step, Sums):
        return _PRODUCT_COST * len(step.owners)
    if isinstance(step, Product):
        return _BLAS_COST * len(step.block) * step.matrix.shape[1] + STEP_COST / LANES
    node, calls = step.node, _CALLS_FOR_A_KERNEL
    if node.primitive not in (prim.OPAQUE, prim.MATMUL):
        return cost_of_node(node) / 2 + calls * STEP_COST / LANES
    calls += node.data.calls if node.primitive is prim.OPAQUE else 0
    copied = sum(len(block) for block in (*step.sources, *step.results.values()) if block)
    return cost_of_node(node) + _COPY_COST * copied + calls * STEP_COST / LANES


def _packed(plan: Plan) -> Array:
    """The table's row for each of the plan's. A block takes the place of one of its size that has been read last."""
    owners = np.arange(len(plan.blocks)).repeat([len(block) for block in plan.blocks])
    last_read = {plan.blocks[k]: time for time, step in enumerate(plan.steps) for k in _read(step, owners)}
    ending, free = defaultdict[int, list[range]](list), defaultdict[int, list[int]](list)
    for block, time in last_read.items():
        if block.start >= plan.inputs.stop and plan.outputs.start not in block:
            ending[time].append(block)
    places, top = np.arange(len(owners)), plan.inputs.stop
    for time, step in enumerate(plan.steps):
        for block in step.results.values() if isinstance(step, KernelCall) else [step.block]:
            start = free[len(block)].pop() if free[len(block)] else (top := top + len(block)) - len(block)
            places[block.start : block.stop] = start + np.arange(len(block))
        for block in ending[time]:
            free[len(block)].append(int(places[block.start]))
    return places


def _read(step: Step, owners: Array) -> Iterator[int]:
    if isinstance(step, Sums):
        yield from np.flatnonzero(np.bincount(owners[np.append(step.products.left, step.products.right)])).tolist()
    else:
        sources = [step.source] if isinstance(step, Product) else step.sources
        yield from (owners[block.start] for block in sources if block)
