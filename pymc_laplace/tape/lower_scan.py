"""Lowering of `Scan`: one Python loop over time serves the whole batch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply

from pymc_laplace.arrays import Array
from pymc_laplace.tape.lower_indexing import DynamicShapeError
from pymc_laplace.tape.node import Node, ancestors, dependents, placeholder
from pymc_laplace.tape.opaque import Call, nodes_among, opaque
from pymc_laplace.tape.program import STEP_COST, Program, examples


def scan(lower: Callable[[Sequence[Any], dict[Any, Any]], list[Any]], apply: Apply, *operands: Any) -> list[Node]:
    op, info = apply.op, apply.op.info
    generators = op.outer_untraced_sit_sot(list(operands))
    if info.as_while or not operands[0].is_constant or any(x.dtype != object for x in generators):
        raise DynamicShapeError
    steps, operands_list = int(operands[0].value), list(operands)
    taps = [*info.mit_mot_in_slices, *info.mit_sot_in_slices, *info.sit_sot_in_slices]
    writes = [*info.mit_mot_out_slices, *[(0,)] * (info.n_mit_sot + info.n_sit_sot + info.n_nit_sot)]
    series = operands_list[1 : 1 + info.n_seqs + len(taps)]
    lengths = [int(length.value) for length in op.outer_nitsot(operands_list)]
    fixed = [*generators, *op.outer_non_seqs(operands_list)]

    # Each inner input and output is a position in one of the series: (which series, offset from the step).
    origin = [0] * info.n_seqs + [-min(tap) for tap in taps] + [0] * info.n_nit_sot
    reads = [(k, origin[k] + tap) for k, tap_list in enumerate([(0,)] * info.n_seqs + taps) for tap in tap_list]
    stores = [(k, origin[k] + tap) for k, tap_list in enumerate(writes, info.n_seqs) for tap in tap_list]

    # Stand-ins keep simplifications from reaching behind the loop's own inputs.
    varying = {x: placeholder(example) for x in nodes_among(fixed) if not x.is_constant for example in examples([x])}
    inputs = [placeholder(np.ones(series[k].shape[:-1], series[k].dtype)) for k, _ in reads]
    known = dict(
        zip(op.inner_inputs, [*inputs, *(varying.get(x, x) if isinstance(x, Node) else x for x in fixed)], strict=True)
    )
    outputs = lower(op.inner_outputs[: len(stores)], known)
    invariant = _invariants(outputs, inputs)
    prelude, body = Program(list(varying.values()), invariant), Program([*inputs, *invariant], outputs)
    fresh = outputs[len(outputs) - info.n_nit_sot :]
    shapes = [(x.shape, x.dtype) for x in series[info.n_seqs :]]
    shapes += [((*x.shape, length), x.dtype) for x, length in zip(fresh, lengths, strict=True)]
    positions = [nodes_among(operands).index(x) for x in varying]

    def kernel(*arrays: Array) -> list[Array]:
        timelines = [list(np.moveaxis(array, -1, 0)) for array in arrays[1 : 1 + len(series)]]
        timelines += [[np.zeros((1, *x.shape), x.dtype)] * length for x, length in zip(fresh, lengths, strict=True)]
        shared = prelude.run([arrays[position] for position in positions])
        for step in range(steps):
            results = body.run([timelines[k][step + offset] for k, offset in reads] + shared)
            for (k, offset), result in zip(stores, results, strict=True):
                timelines[k][step + offset] = result
        return [_stack(timeline) for timeline in timelines[info.n_seqs :]]

    calls = steps * (3 + int(body.overhead / STEP_COST))
    return opaque(Call(apply, operands, steps * (body.cost + len(stores)), calls), kernel, shapes) + generators


def _invariants(outputs: list[Node], inputs: list[Node]) -> list[Node]:
    """The nodes that the loop reads but that do not change from step to step."""
    ordered = ancestors(outputs)
    changing = dependents(ordered, [*inputs, *(node for node in ordered if node.kind == "random")])
    read = [*(arg for node in ordered if node in changing for arg in node.args), *outputs]
    return [node for node in dict.fromkeys(read) if node not in changing and not node.is_constant]


def _stack(timeline: list[Array]) -> Array:
    widest = max(timeline, key=len)
    stacked = np.empty((len(timeline), *widest.shape), widest.dtype)
    for step, array in enumerate(timeline):
        stacked[step] = array
    return np.moveaxis(stacked, 0, -1)
