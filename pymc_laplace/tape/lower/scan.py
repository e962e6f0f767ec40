"""Lowering of `Scan`: one Python loop over time serves the whole batch."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply

from pymc_laplace.errors import LaplaceError
from pymc_laplace.support.arrays import Array
from pymc_laplace.tape.intervals import UNKNOWN
from pymc_laplace.tape.lower.opaque import Call, InexpressibleError, Outputs, Performer, nodes_among, opaque
from pymc_laplace.tape.node import Node, ancestors, fixed_parts, placeholder
from pymc_laplace.tape.program import STEP_COST, Program, examples
from pymc_laplace.tape.ranges import interval

type Lower = Callable[[Sequence[Any], dict[Any, Any]], list[Any]]
type Place = tuple[int, int]
"""Which of a Scan's series an inner variable belongs to, and its offset from the step."""

_CALLS_A_STEP = 3
"""The loop's own work in one step, in NumPy calls."""
_COMPILING, _LONG_LOOP = 1.5e9, 10_000
"""About what Numba takes for a small loop. With fewer calls in one, not even a whole fit would repay that."""
_MEMBER_COST, _COMPILED_SHARE = 1e5, 0.004
"""A call of the compiled loop, and the time of its operations as a share of NumPy's calls."""


def scan(lower: Lower, apply: Apply, *operands: Any) -> list[Node]:
    op, info, outer = apply.op, apply.op.info, list(operands)
    generators = op.outer_untraced_sit_sot(outer)
    if info.as_while or not (outer[0].uniform or 0) > 0 or any(x.dtype != object for x in generators):
        raise InexpressibleError
    steps, (reads, stores) = int(outer[0].value), _places(info)
    series = outer[1 : 1 + info.n_seqs + info.n_mit_mot + info.n_mit_sot + info.n_sit_sot]
    if any(offset + steps > series[k].shape[-1] for k, offset in reads + stores if k < len(series)):
        raise InexpressibleError  # PyTensor stores such a series in a ring, or reports that it is too short
    first = examples(series)
    inputs = [placeholder(first[k][..., at], interval(series[k]) if k < info.n_seqs else UNKNOWN) for k, at in reads]
    try:
        body = _Body(lower, op, inputs, [*generators, *op.outer_non_seqs(outer)])
    except (ValueError, IndexError, LaplaceError) as error:  # the first step's example is not always a real one
        raise InexpressibleError from error
    fresh = list(zip(op.inner_nitsot_outs(body.outputs), (int(n.value) for n in op.outer_nitsot(outer)), strict=True))
    shapes = [(x.shape, x.dtype) for x in series[info.n_seqs :]] + [((*x.shape, n), x.dtype) for x, n in fresh]
    written = [shapes[k - info.n_seqs][0][:-1] for k, _ in stores]
    if written != [x.shape for x in body.outputs] or any(length < steps for _, length in fresh):
        raise InexpressibleError
    positions = [nodes_among(operands).index(x) for x in body.varying]

    def loop(step: Callable[[list[Array]], list[Array]], *arrays: Array) -> list[Array]:
        timelines = [list(np.moveaxis(array, -1, 0)) for array in arrays[1 : 1 + len(series)]]
        timelines += [[np.zeros((1, *x.shape), x.dtype)] * length for x, length in fresh]
        shared = body.prelude.run([arrays[position] for position in positions])
        for time in range(steps):
            results = step([timelines[k][time + offset] for k, offset in reads] + shared)
            for (k, offset), result in zip(stores, results, strict=True):
                timelines[k][time + offset] = result
        return [_stack(timeline) for timeline in timelines[info.n_seqs :]]

    cost, calls = steps * (body.step.cost + len(stores)), steps * (_CALLS_A_STEP + int(body.step.overhead / STEP_COST))
    call = Call(apply, operands, cost, calls, absorbing=partial(loop, body.absorbing_step.run))
    kernel = partial(loop, body.step.run)
    return opaque(call, kernel if generators else _CompiledOnceDue(call, kernel, shapes), shapes) + generators


class _CompiledOnceDue:
    """A Scan's kernel, which has PyTensor compile the loop once its Python has cost as much as that would.

    That at most doubles the time of whichever would have been better. Wide batches keep to NumPy.
    """

    def __init__(self, call: Call, loop: Callable[..., list[Array]], outputs: Outputs) -> None:
        self._call, self._loop, self._outputs, self._lost = call, loop, outputs, 0.0

    @cached_property
    def _compiled(self) -> Performer:
        return Performer(self._call.apply, self._call.operands, mode="NUMBA")

    def __call__(self, *arrays: Array) -> list[Array]:
        each = _MEMBER_COST + _COMPILED_SHARE * STEP_COST * self._call.calls
        saving = STEP_COST * self._call.calls - max(map(len, arrays)) * each
        if saving > 0 and self._lost > _COMPILING:
            return self._compiled.for_each_member(self._outputs, *arrays)
        self._lost += max(saving, 0) * (self._call.calls >= _LONG_LOOP)
        return self._loop(*arrays)


def _places(info: Any) -> tuple[list[Place], list[Place]]:
    """Where the inner inputs are read, and where the inner outputs are stored."""
    taps = [*[(0,)] * info.n_seqs, *info.mit_mot_in_slices, *info.mit_sot_in_slices, *info.sit_sot_in_slices]
    writes = [*info.mit_mot_out_slices, *[(0,)] * (info.n_mit_sot + info.n_sit_sot + info.n_nit_sot)]
    origin = [-min(own) for own in taps] + [0] * info.n_nit_sot
    reads = [(k, origin[k] + tap) for k, own in enumerate(taps) for tap in own]
    return reads, [(k, origin[k] + tap) for k, own in enumerate(writes, info.n_seqs) for tap in own]


class _Body:
    """`prelude` maps the `varying` non-sequences to what `step` reads besides the series."""

    def __init__(self, lower: Lower, op: Any, inputs: list[Node], fixed: list[Any]) -> None:
        # Stand-ins keep simplifications from reaching behind the loop's own inputs.
        self.varying = {x: placeholder(examples([x])[0], interval(x)) for x in nodes_among(fixed) if not x.is_constant}
        others = [self.varying.get(x, x) if isinstance(x, Node) else x for x in fixed]
        traced = op.inner_outputs[: len(op.inner_outputs) - op.info.n_untraced_sit_sot]
        self.outputs = lower(traced, dict(zip(op.inner_inputs, [*inputs, *others], strict=True)))
        invariant = _invariants(self.outputs, inputs)
        self.prelude = Program(list(self.varying.values()), invariant)
        self.step = Program([*inputs, *invariant], self.outputs)
        self.absorbing_step = copy.copy(self.step)
        self.absorbing_step.absorb()


def _invariants(outputs: list[Node], inputs: list[Node]) -> list[Node]:
    """The nodes that the loop reads but that do not change from step to step."""
    draws = [node for node in ancestors(outputs) if object in (arg.dtype for arg in node.args)]
    return fixed_parts(outputs, [*inputs, *draws])


def _stack(timeline: list[Array]) -> Array:
    widest = max(timeline, key=len)
    stacked = np.empty((len(timeline), *widest.shape), widest.dtype)
    for step, array in enumerate(timeline):
        stacked[step] = array
    return np.moveaxis(stacked, 0, -1)
