"""Lowering of the Ops that index, join and reshape. Each becomes a gather or a scatter."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor, unflatten_index_variables

from pymc_laplace.support.arrays import Array
from pymc_laplace.tape.elementwise import add, cast
from pymc_laplace.tape.kernels import side_by_side
from pymc_laplace.tape.lower.opaque import (
    Call,
    InexpressibleError,
    Performer,
    nodes_among,
    one_at_a_time,
    opaque,
    output_types,
    to_pytensor,
)
from pymc_laplace.tape.moves import broadcast, element_ids, gather, reshape, scatter, transpose
from pymc_laplace.tape.node import Node, constant
from pymc_laplace.tape.program import examples


def _ids(x: Node, start: int = 0) -> Array:
    return element_ids(x.shape, start).T


def _settings(apply: Apply, operands: list[Any], first: int) -> list[Any] | None:
    """The values of the inputs from `first` on, or None if one depends on the parameters."""
    if not all(node.is_constant for node in nodes_among(operands[first:])):
        return None
    pairs = zip(apply.inputs[first:], operands[first:], strict=True)
    return [to_pytensor(variable, x.value) if isinstance(x, Node) else x for variable, x in pairs]


def dim_shuffle(apply: Apply, x: Node) -> Node:
    order = [axis if axis == "x" else x.ndim - 1 - axis for axis in reversed(apply.op.new_order)]
    kept = [axis for axis in order if axis != "x"]
    moved = transpose(x, kept + [axis for axis in range(x.ndim) if axis not in kept])
    return reshape(moved, tuple(1 if axis == "x" else x.shape[axis] for axis in order))


def alloc(apply: Apply, x: Node, *lengths: Node) -> Node:
    if not all(length.is_constant for length in lengths):
        raise InexpressibleError
    return broadcast(reshape(x, x.shape + (1,) * (len(lengths) - x.ndim)), tuple(int(n.value) for n in lengths[::-1]))


def select(apply: Apply, x: Node, *settings: Any) -> list[Any]:
    """Any Op that only picks elements of its first input: it is run on their numbers."""
    if not all(node.is_constant for node in nodes_among(settings)):
        return _select_at_run_time(apply, x, settings)
    if x.is_constant:
        return one_at_a_time(apply, [x, *settings])
    picks = Performer(apply, [_ids(x), *settings])([node.value for node in nodes_among(settings)])
    return [gather([x], np.asarray(index).T) for index in picks]


def _select_at_run_time(apply: Apply, x: Node, settings: Sequence[Any]) -> list[Node]:
    """Integer indices that vary. One that all members share, such as a Scan's counter, is resolved once."""
    if not isinstance(apply.op, Subtensor | AdvancedSubtensor):
        raise InexpressibleError
    slices = [entry for entry in apply.op.idx_list if isinstance(entry, slice)]
    limits = [settings[slot] for s in slices for slot in (s.start, s.stop, s.step) if slot is not None]
    indices = nodes_among(settings)
    if not all(node.is_constant for node in indices if node in limits or node.dtype == bool):
        raise InexpressibleError
    perform = Performer(apply, [_ids(x), *settings])
    [(shape, _)] = output_types(apply, perform, examples(indices))

    def kernel(array: Array, *index_arrays: Array) -> list[Array]:
        ids = perform.for_each_member([(shape, float)], *index_arrays)[0]  # NaN where an index is out of range
        ids = ids.reshape(len(ids), math.prod(shape))
        picked = np.take_along_axis(side_by_side([array]), np.nan_to_num(ids).astype(int), axis=1)
        if x.dtype == float:
            picked = np.where(np.isnan(ids), np.nan, picked)
        return [picked.reshape(len(picked), *shape)]

    return opaque(Call(apply, [x, *settings], math.prod(shape), calls=10), kernel, [(shape, x.dtype)])


def update(apply: Apply, *operands: Any) -> list[Any]:
    """`set_subtensor` and `inc_subtensor`."""
    x, y, settings = operands[0], operands[1], _settings(apply, list(operands), 2)
    if settings is None or not (apply.op.set_instead_of_inc or x.dtype == float):
        return one_at_a_time(apply, operands)
    targets = np.asarray(_ids(x)[tuple(unflatten_index_variables(settings, apply.op.idx_list))])
    sources = np.broadcast_to(_ids(y), targets.shape)
    if not apply.op.set_instead_of_inc and not getattr(apply.op, "ignore_duplicates", False):
        return [add(x, scatter(gather([y], sources.T), targets.T, x.shape))]
    if not apply.op.set_instead_of_inc:  # as NumPy's `x[index] += y`, in which a repeated place takes the last sum
        y = add(gather([x], targets.T), gather([y], sources.T))
        sources = _ids(y)
    index = np.arange(x.size)
    index[targets] = x.size + sources
    return [gather([x, cast(y, x.dtype)], index.reshape(x.shape))]


def _combine(combiner: Callable[[list[Array]], Array], parts: tuple[Node, ...], dtype: str) -> Node:
    starts = np.cumsum([0, *(part.size for part in parts)])
    index = combiner([_ids(part, start) for part, start in zip(parts, starts, strict=False)])
    return gather([cast(part, dtype) for part in parts], index.T)


def make_vector(apply: Apply, *parts: Node) -> Node:
    return _combine(np.stack, parts, apply.op.dtype) if parts else constant(np.zeros(0, apply.op.dtype))


def join(apply: Apply, *parts: Node) -> Node:
    return _combine(lambda ids: np.concatenate(ids, apply.op.axis), parts, apply.outputs[0].dtype)
