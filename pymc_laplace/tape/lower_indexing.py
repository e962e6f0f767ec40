"""Lowering of the Ops that index, join and reshape. Each becomes a gather or a scatter."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.tensor.subtensor import unflatten_index_variables

from pymc_laplace.arrays import Array
from pymc_laplace.tape.elementwise import add, cast
from pymc_laplace.tape.moves import broadcast, element_ids, gather, reshape, scatter, transpose
from pymc_laplace.tape.node import Node, constant
from pymc_laplace.tape.opaque import Call, nodes_among, one_at_a_time, opaque, performer, to_pytensor


class DynamicShapeError(Exception):
    """An array's shape depends on the parameters' values, which the tape cannot express."""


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
        raise DynamicShapeError
    return broadcast(reshape(x, x.shape + (1,) * (len(lengths) - x.ndim)), tuple(int(n.value) for n in lengths[::-1]))


def select(apply: Apply, *operands: Any) -> list[Any]:
    """Any Op that only picks elements of its first input: it is run on their numbers."""
    x, settings = operands[0], _settings(apply, list(operands), 1)
    if settings is None:
        return _select_at_run_time(apply, list(operands))
    if x.is_constant:
        return one_at_a_time(apply, operands)
    return [gather([x], np.asarray(index).T) for index in performer(apply)([_ids(x), *settings])]


def _select_at_run_time(apply: Apply, operands: list[Any]) -> list[Node]:
    slices = [entry for entry in getattr(apply.op, "idx_list", [slice(0)]) if isinstance(entry, slice)]
    limits = [operands[1 + slot] for s in slices for slot in (s.start, s.stop, s.step) if slot is not None]
    if not all(limit.is_constant for limit in limits) or any(x.dtype == bool for x in nodes_among(operands[1:])):
        raise DynamicShapeError
    perform, ids = performer(apply), _ids(operands[0])

    def kernel(array: Array, *indices: Array) -> list[Array]:
        members = range(max(map(len, indices)))
        settings = (
            [to_pytensor(v, i[m % len(i), ...]) for v, i in zip(apply.inputs[1:], indices, strict=True)]
            for m in members
        )
        picks = np.stack([np.asarray(perform([ids, *setting])[0]).T for setting in settings])
        picked = np.take_along_axis(array.reshape(len(array), -1), picks.reshape(len(picks), -1), axis=1)
        return [picked.reshape(len(picked), *picks.shape[1:])]

    example = one_at_a_time(apply, operands)[0]
    return opaque(Call(apply, operands, example.size, calls=10), kernel, [(example.shape, example.dtype)])


def update(apply: Apply, *operands: Any) -> list[Any]:
    """`set_subtensor` and `inc_subtensor`."""
    x, y, settings = operands[0], operands[1], _settings(apply, list(operands), 2)
    if settings is None:
        return one_at_a_time(apply, operands)
    targets = np.asarray(_ids(x)[tuple(unflatten_index_variables(settings, apply.op.idx_list))])
    index = np.arange(x.size)
    sources = np.broadcast_to(_ids(y), targets.shape)
    if apply.op.set_instead_of_inc:
        index[targets] = x.size + sources
        return [gather([x, cast(y, x.dtype)], index.reshape(x.shape))]
    return [cast(add(x, scatter(gather([y], sources.T), targets.T, x.shape)), x.dtype)]


def _combine(combiner: Callable[[list[Array]], Array], parts: tuple[Node, ...], dtype: str) -> Node:
    starts = np.cumsum([0, *(part.size for part in parts)])
    index = combiner([_ids(part, start) for part, start in zip(parts, starts, strict=False)])
    return gather([cast(part, dtype) for part in parts], index.T)


def make_vector(apply: Apply, *parts: Node) -> Node:
    return _combine(np.stack, parts, apply.op.dtype) if parts else constant(np.zeros(0, apply.op.dtype))


def join(apply: Apply, *parts: Node) -> Node:
    return _combine(lambda ids: np.concatenate(ids, apply.op.axis), parts, apply.outputs[0].dtype)
