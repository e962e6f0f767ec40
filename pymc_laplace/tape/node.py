"""The tape's one data type."""

import itertools
import math
import weakref
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from pymc_laplace.support.arrays import Array, Shape
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.intervals import FINITE, Interval
from pymc_laplace.tape.primitives import Derivative, Primitive

_serials = itertools.count()


class Node:
    """An input, a constant, or a primitive applied to `args` with the settings in `data`.

    `shape` leaves out the batch axis.
    """

    def __init__(
        self, primitive: Primitive, shape: Shape, dtype: Any = float, args: tuple[Node, ...] = (), data: Any = None
    ) -> None:
        self.primitive, self.shape, self.dtype = primitive, tuple(shape), np.dtype(dtype)
        self.args, self.data = args, data
        self.size, self.ndim = math.prod(shape), len(shape)
        self.kernel: Any = primitive.kernel_for and primitive.kernel_for(self)
        self.is_constant = primitive is prim.CONSTANT
        self.serial = next(_serials)
        self.users: dict[Hashable, weakref.ref[Node]] = {}
        self.facts: dict[Hashable, Any] = {}
        """What has been proved of the node, kept so that it is proved once."""

    @property
    def value(self) -> Array:
        """A constant's value, without the batch axis."""
        return self.data[0, ...]

    @cached_property
    def uniform(self) -> float | None:
        """The one number that fills a constant, if there is one."""
        if not self.is_constant or self.size == 0 or self.dtype.kind not in "biuf":
            return None
        first = self.data.item(0)
        if self.size == 1 or (self.data.item(-1) == first and (compact(self.data) == first).all()):
            return first
        return None

    @cached_property
    def packed(self) -> Array:
        """A constant's data in the order that suits elementwise work."""
        return self.data if 0 in self.value.strides else np.ascontiguousarray(self.data)

    @cached_property
    def key(self) -> Hashable:
        return (self.uniform, self.shape, self.dtype) if self.uniform is not None else self.serial


def compact(array: Array) -> Array:
    """Undo `np.broadcast_to`."""
    return array[tuple(slice(1) if stride == 0 else slice(None) for stride in array.strides)]


def constant(value: Any) -> Node:
    value = np.asarray(value)
    if value.dtype.kind == "f":
        value = value.astype(float, copy=False)
    return Node(prim.CONSTANT, value.shape, value.dtype, data=value[None])


def full(shape: Shape, value: float) -> Node:
    return constant(np.full(shape, value) if math.prod(shape) == 1 else np.broadcast_to(value, shape))


def placeholder(example: Array, within: Interval = FINITE) -> Node:
    """An input. Opaque Ops are run once on `example` to learn their output shapes."""
    node = Node(prim.INPUT, example.shape, example.dtype, data=example[None])
    node.facts[Interval] = within
    return node


def operation(
    primitive: Primitive,
    args: tuple[Node, ...],
    shape: Shape,
    dtype: Any = float,
    data: Any = None,
    key: Hashable = None,
) -> Node:
    """A new node: folded if its arguments are constant, and shared with an equal one that already exists."""
    owner = next((arg for arg in args if not arg.is_constant), None) or max(args, key=lambda arg: arg.size)
    signature = (primitive, key, shape, *(arg.key for arg in args))
    known = owner.users.get(signature)
    node = known() if known else None
    if node is None:
        node = Node(primitive, shape, dtype, args, data)
        if owner.is_constant:
            with np.errstate(all="ignore"):
                node = constant(node.kernel(*(arg.data for arg in args))[0, ...])
        owner.users[signature] = weakref.ref(node)
    return node


def ancestors(outputs: Iterable[Node], stop: Iterable[Node] = ()) -> list[Node]:
    """The outputs and all that they need, arguments first, without looking behind `stop`."""
    found, stop = set(outputs), stop if isinstance(stop, set | dict) else set(stop)
    pending = list(found)
    while pending:
        node = pending.pop()
        if node not in stop:
            fresh = [arg for arg in node.args if arg not in found]
            found.update(fresh)
            pending.extend(fresh)
    return sorted(found, key=lambda node: node.serial)


def dependents(ordered: Iterable[Node], sources: Iterable[Node], smooth: bool = False) -> set[Node]:
    """The sources and what depends on them; with `smooth`, only along paths that carry a derivative."""
    found = {source for source in sources if not smooth or source.dtype.kind == "f"}
    for node in ordered:
        blocked = smooth and (node.dtype.kind != "f" or node.primitive.derivative is Derivative.ZERO)
        if not blocked and not found.isdisjoint(node.args):
            found.add(node)
    return found


def fixed_parts(outputs: Sequence[Node], varying: Sequence[Node]) -> list[Node]:
    """The last results that read other inputs but none of the `varying` ones: all that the outputs need of those."""
    ordered = ancestors(outputs)
    moving = dependents(ordered, varying)
    read = [*outputs, *(arg for node in ordered if node in moving for arg in node.args)]
    return [node for node in dict.fromkeys(read) if node not in moving and not node.is_constant]
