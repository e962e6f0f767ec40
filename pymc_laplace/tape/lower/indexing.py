"""Lowering of the Ops that index, join and reshape. Each becomes a gather or a scatter."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
    unflatten_index_variables,
)

from pymc_laplace.support.arrays import Array, Shape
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
from pymc_laplace.tape.reach import Index, Reach

_MOST_REMEMBERED = 2**16
"""A budget of half a megabyte for the places that one Op's indices have picked."""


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


def _reach(apply: Apply, x: Node, settings: Sequence[Any]) -> Reach | None:
    """None for a mask, which may span several axes."""
    args = nodes_among([x, *settings])
    if not x.size or any(node.dtype == bool for node in args[1:]):
        return None
    slots = [slot for slot, node in enumerate(args) if slot and not node.is_constant]
    given = [node.value.T[()] if isinstance(node, Node) and node.is_constant else node for node in settings]
    entries = list(unflatten_index_variables(given, apply.op.idx_list))
    zeros = [np.zeros(entry.shape[::-1], int) if isinstance(entry, Node) else entry for entry in entries]
    axes, indices = [axis for axis, entry in enumerate(entries) if isinstance(entry, Node)], []
    for slot, axis in zip(slots, axes, strict=True):
        # An array that counts along this axis shows where NumPy puts the index's own elements.
        shape, own = x.shape[::-1], args[slot]
        counter = np.arange(own.size).reshape(-1, *[1] * (x.ndim - 1 - axis))
        counter = np.broadcast_to(counter, (*shape[:axis], own.size, *shape[axis + 1 :]))
        elements = np.asarray(counter[*zeros[:axis], _ids(own), *zeros[axis + 1 :]]).T
        indices.append(Index(slot, elements, math.prod(shape[:axis]), shape[axis]))
    return Reach(np.asarray(_ids(x)[*zeros]).T, indices)


def _places_at_run_time(
    apply: Apply, x: Node, settings: Sequence[Any]
) -> tuple[Callable[..., Array], Shape, Reach | None]:
    """From integer indices that vary to the flat numbers of the elements that they pick, and the shape of those.

    The numbers are -1 where an index is out of range. Indices that all members share, such as a Scan's counter, are
    resolved once for each of their values.
    """
    slices = [entry for entry in apply.op.idx_list if isinstance(entry, slice)]
    limits = [settings[slot] for s in slices for slot in (s.start, s.stop, s.step) if slot is not None]
    indices = nodes_among(settings)
    if not all(node.is_constant for node in indices if node in limits or node.dtype == bool):
        raise InexpressibleError
    perform, known = Performer(apply, [_ids(x), *settings]), dict[tuple[bytes, ...], Array]()
    [(shape, _)] = output_types(apply, perform, examples(indices))

    reach = _reach(apply, x, settings)

    def places(*arrays: Array) -> Array:
        if reach and max(map(len, arrays)) > 1:
            found = reach.places([arrays[index.slot - 1] for index in reach.indices])
            if found.min(initial=0) >= 0:  # otherwise PyTensor is to say what is wrong
                return found.reshape(len(found), math.prod(shape))
        key = tuple(array.tobytes() for array in arrays)
        if (ids := known.get(key)) is None:
            ids = perform.for_each_member([(shape, float)], *arrays)[0]
            ids = np.nan_to_num(ids.reshape(len(ids), math.prod(shape)), nan=-1).astype(int)
            if len(ids) == 1 and (ids >= 0).all() and len(known) * ids.size < _MOST_REMEMBERED:
                known[key] = ids
        return ids

    return places, shape, reach


def _select_at_run_time(apply: Apply, x: Node, settings: Sequence[Any]) -> list[Node]:
    if not isinstance(apply.op, Subtensor | AdvancedSubtensor):
        raise InexpressibleError
    places, shape, reach = _places_at_run_time(apply, x, settings)

    def kernel(array: Array, *indices: Array) -> list[Array]:
        ids, flat = places(*indices), side_by_side([array])
        picked = flat.take(ids[0], axis=1) if len(ids) == 1 else np.take_along_axis(flat, ids, axis=1)
        if x.dtype == float and ids.min(initial=0) < 0:
            picked = np.where(ids < 0, np.nan, picked)
        return [picked.reshape(len(picked), *shape)]

    return opaque(Call(apply, [x, *settings], math.prod(shape), calls=10, reach=reach), kernel, [(shape, x.dtype)])


def _update_at_run_time(apply: Apply, x: Node, y: Node, settings: Sequence[Any]) -> list[Node]:
    """At integers, slices and arrays of integers. Increments at one place add up."""
    selecting = Subtensor if type(apply.op) is IncSubtensor else AdvancedSubtensor
    selection = selecting(apply.op.idx_list).make_node(apply.inputs[0].type(), *apply.inputs[2:])
    places, shape, _ = _places_at_run_time(selection, x, settings)
    stretched = np.broadcast_to(_ids(y), shape[::-1]).T.ravel()

    def kernel(array: Array, values: Array, *indices: Array) -> list[Array]:
        ids, values = places(*indices), side_by_side([values]).take(stretched, axis=1)
        result = np.empty((max(len(array), len(values), len(ids)), x.size))
        result[:] = side_by_side([array])
        at = (slice(None), ids[0]) if len(ids) == 1 else (np.arange(len(ids))[:, None], ids)
        if selecting is Subtensor:
            result[at] = values if apply.op.set_instead_of_inc else result[at] + values
        else:
            flat, values = np.broadcast_arrays(np.maximum(ids, 0) + x.size * np.arange(len(result))[:, None], values)
            result += np.bincount(flat.ravel(), values.ravel(), result.size).reshape(result.shape)
        if ids.min(initial=0) < 0:
            result = np.where((ids < 0).any(axis=1, keepdims=True), np.nan, result)
        return [result.reshape(len(result), *x.shape)]

    return opaque(Call(apply, [x, y, *settings], x.size, calls=10), kernel, [(x.shape, float)])


def update(apply: Apply, *operands: Any) -> list[Any]:
    """`set_subtensor` and `inc_subtensor`."""
    x, y, settings = operands[0], operands[1], _settings(apply, list(operands), 2)
    adds_up = type(apply.op) is AdvancedIncSubtensor and not (apply.op.set_instead_of_inc or apply.op.ignore_duplicates)
    if settings is None and (type(apply.op) is IncSubtensor or adds_up) and x.dtype == float:
        with suppress(InexpressibleError):
            return _update_at_run_time(apply, x, y, operands[2:])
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
