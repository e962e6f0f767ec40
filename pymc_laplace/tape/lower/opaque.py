"""Ops that the tape cannot see into. They run as they are, and PyTensor differentiates them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from pytensor.compile.ops import FromFunctionOp
from pytensor.graph.basic import Apply
from pytensor.graph.op import HasInnerGraph
from pytensor.scalar import ScalarType
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type import DenseTensorType

from pymc_laplace.errors import LaplaceError
from pymc_laplace.support.arrays import Array, Shape, read_only
from pymc_laplace.support.counting import lines_run
from pymc_laplace.tape import failures
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.lower.sealed import MODE, Sealed, core_op
from pymc_laplace.tape.node import Node, constant, operation
from pymc_laplace.tape.program import examples
from pymc_laplace.tape.reach import Reach

type Operands = Sequence[Any]
"""One entry for each input of a PyTensor node: a `Node`, or a plain object such as a sparse matrix."""
type Outputs = Sequence[tuple[Shape, Any]]
"""The shape and dtype of each output."""

_CALL_COST = 20_000
"""A Python call with its conversions, in elementwise operations."""
_NUDGE = 1e-9
"""It keeps an Op from answering out of its cache."""
_ELEMENT_COST, _DECOMPOSITION_COST, _LINE_COST = 10, 2, 250
"""Rough allowances: for each element of the inputs, for a matrix's order cubed, and for a line of numerical Python."""


class InexpressibleError(Exception):
    """The tape holds only dense real arrays of fixed shapes, and computes every one. This graph needs more."""


@dataclass(frozen=True)
class Call:
    """What an opaque node computes, the work for one member of a batch, and the NumPy calls made for any batch."""

    apply: Apply
    operands: Operands
    cost: float
    calls: int = 1
    kernel: Callable[..., Sequence[Array]] | None = None
    absorbing: Callable[..., Sequence[Array]] | None = None
    """A form of the kernel in whose products zero wins over NaN and infinity."""
    reach: Reach | None = None
    is_factorisation: bool = False


def flip(array: Array) -> Array:
    """Reverse all axes but the batch: from the tape's order to PyTensor's, or back."""
    return array.transpose(0, *range(array.ndim - 1, 0, -1))


def is_dense(variable: Any) -> bool:
    """Named dimensions are recognised by their attribute, since importing their module is slow."""
    return isinstance(variable.type, DenseTensorType | ScalarType) or (
        hasattr(variable.type, "dims") and not is_generator(variable)
    )


def is_generator(variable: Any) -> bool:
    return isinstance(variable.type, RandomType)


def from_pytensor(variable: Any, value: Any) -> Any:
    return constant(np.asarray(value).T) if is_dense(variable) else value


def to_pytensor(variable: Any, value: Array) -> Any:
    if is_generator(variable):  # PyTensor draws from a copy, so each call needs a stream of its own
        return np.random.default_rng(value.item().integers(2**63))
    array = read_only(np.asarray(value.T, variable.type.dtype))
    return array[()] if isinstance(variable.type, ScalarType) else array


def nodes_among(operands: Operands) -> tuple[Node, ...]:
    return tuple(operand for operand in operands if isinstance(operand, Node))


class Performer:
    """Runs one PyTensor node in Python, on the values of the nodes among its operands."""

    def __init__(self, apply: Apply, operands: Operands, mode: Any = MODE) -> None:
        inputs, outputs = ([x.type.make_variable() for x in side] for side in (apply.inputs, apply.outputs))
        self._operands, self._apply = operands, Apply(apply.op, inputs, outputs)  # a copy, since Ops annotate theirs
        if isinstance(core_op(apply), HasInnerGraph):  # those run only as part of a function
            self._apply = Sealed(inputs, outputs, mode).make_node(*inputs)
        self.op = apply.op
        self._storage: dict[Any, list[Any]] = {x: [None] for x in self._apply.inputs + self._apply.outputs}
        computed = {variable: [True] for variable in self._storage}
        self._thunk = self._apply.op.make_thunk(self._apply, self._storage, computed, [], impl="py")
        self._overwritten = {slot for slots in apply.op.destroy_map.values() for slot in slots}
        if isinstance(self._apply.op, Sealed):
            _ = self._apply.op.function  # built now, so that its errors are not taken for those of a point

    def __call__(self, arrays: Sequence[Array]) -> list[Any]:
        remaining = iter(arrays)
        for slot, (variable, x) in enumerate(zip(self._apply.inputs, self._operands, strict=True)):
            value = to_pytensor(variable, next(remaining)) if isinstance(x, Node) else x
            self._storage[variable][0] = value.copy() if slot in self._overwritten else value
        for output in self._apply.outputs:
            self._storage[output][0] = None
        self._thunk()
        return [self._storage[output][0] for output in self._apply.outputs]

    def attempt(self, arrays: Sequence[Array], member: int, outputs: Outputs) -> list[Array] | None:
        """The results, in the tape's order; None after a numerical failure."""
        try:
            results = [np.asarray(result).T for result in self(arrays)]
        except Exception as error:
            varying = [x for x, node in zip(arrays, nodes_among(self._operands), strict=True) if not node.is_constant]
            if failures.is_numerical(error) or not all(np.isfinite(x).all() for x in varying if x.dtype == float):
                failures.record(self.op, error, [member])
                return None
            place = f" for the inputs {', '.join(failures.abbreviated(x.T) for x in varying)}"
            raise failures.OpError(failures.describe(self.op, error, place) + ".", member) from error
        if any(result.shape != shape for result, (shape, _) in zip(results, outputs, strict=True)):
            failures.record(self.op, ValueError("the shape of its result depends on the parameters"), [member])
            return None
        return results

    def for_each_member(self, outputs: Outputs, *arrays: Array) -> list[Array]:
        batch = max(map(len, arrays))
        stacked = [
            np.full((batch, *shape), np.nan) if np.dtype(dtype).kind == "f" else np.zeros((batch, *shape), dtype)
            for shape, dtype in outputs
        ]
        for member in range(batch):
            results = self.attempt([array[member % len(array), ...] for array in arrays], member, outputs)
            for array, result in zip(stacked, results or (), strict=False):
                array[member, ...] = result
        return stacked


def opaque(call: Call, kernel: Callable[..., Sequence[Array]], outputs: Outputs) -> list[Node]:
    """The outputs of a batched kernel that returns a sequence."""
    args = nodes_among(call.operands)
    if all(arg.is_constant for arg in args):
        with np.errstate(all="ignore"):
            return [constant(array[0, ...]) for array in kernel(*(arg.data for arg in args))]
    node = operation(prim.OPAQUE, args, (), data=replace(call, kernel=kernel), key=(_identity(call), len(outputs)))
    return [
        operation(prim.ITEM, (node,), shape, float if np.dtype(dtype).kind == "f" else dtype, slot, slot)
        for slot, (shape, dtype) in enumerate(outputs)
    ]


def _identity(call: Call) -> Hashable:
    """What two calls on the same nodes must share to be one. Random draws are never shared."""
    if any(map(is_generator, call.apply.inputs)):
        return object()
    others = tuple(None if isinstance(operand, Node) else id(operand) for operand in call.operands)
    return call.apply.op, others, tuple(variable.type for variable in call.apply.inputs)


def one_at_a_time(apply: Apply, operands: Operands) -> list[Any]:
    """Any Op, through PyTensor. At a numerical failure the result is NaN."""
    perform, args = Performer(apply, operands), nodes_among(operands)
    if all(arg.is_constant for arg in args):
        return list(map(from_pytensor, apply.outputs, _at_the_start(perform, [arg.value for arg in args])))
    outputs = output_types(apply, perform, examples(args))
    call = Call(apply, operands, _cost(apply, perform, args, outputs))
    nodes = opaque(call, lambda *arrays: perform.for_each_member(outputs, *arrays), outputs)
    noise = next((arg for arg in args if arg.dtype == object), None)
    return [noise if is_generator(output) else node for output, node in zip(apply.outputs, nodes, strict=True)]


def _cost(apply: Apply, perform: Performer, nodes: Sequence[Node], outputs: Outputs) -> float:
    """An Op from outside PyTensor may solve an ODE. The Python that it runs is counted, since a clock would vary."""
    values = examples(nodes)
    module, cost = type(core_op(apply)).__module__, _CALL_COST + _ELEMENT_COST * sum(value.size for value in values)
    if module.startswith("pytensor.tensor.linalg"):
        return cost + _DECOMPOSITION_COST * max(value.size * min(value.shape[:2], default=1) for value in values)
    if module.startswith("pytensor.") and not isinstance(core_op(apply), FromFunctionOp):
        return cost
    with failures.watching(), np.errstate(all="ignore"):
        args = zip(values, nodes, strict=True)
        nearby = [value if node.is_constant or node.dtype != float else value + _NUDGE for value, node in args]
        return cost + _LINE_COST * lines_run(partial(perform.attempt, nearby, 0, outputs))


def output_types(apply: Apply, perform: Performer, values: Sequence[Array]) -> Outputs:
    """From a run on `values`, or where that fails numerically, from the outputs' own types."""
    if not all(is_generator(x) or (is_dense(x) and not x.type.dtype.startswith("complex")) for x in apply.outputs):
        raise InexpressibleError
    dtypes = [object if is_generator(output) else output.type.dtype for output in apply.outputs]
    try:
        shapes = [np.shape(result) for result in _at_the_start(perform, values)]
    except LaplaceError as error:
        shapes = [getattr(output.type, "shape", ()) for output in apply.outputs]
        if isinstance(error, failures.OpError) or any(None in shape for shape in shapes):
            raise
    return [(shape[::-1], dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]


def _at_the_start(perform: Performer, values: Sequence[Array]) -> list[Any]:
    try:
        with np.errstate(all="ignore"):
            return perform(values)
    except Exception as error:
        problem = failures.describe(perform.op, error, " at the starting point")
        raised = LaplaceError if failures.is_numerical(error) else failures.OpError
        raise raised(f"{problem}. Check its inputs, or pass `initvals` at which it works.") from error
