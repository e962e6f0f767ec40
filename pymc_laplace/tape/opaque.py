"""Ops that the tape cannot see into. They run as they are, and PyTensor differentiates them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import pytensor
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Apply
from pytensor.graph.op import HasInnerGraph
from pytensor.scalar import ScalarType
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type import DenseTensorType

from pymc_laplace.arrays import Array, Shape, read_only
from pymc_laplace.errors import LaplaceError
from pymc_laplace.tape.node import Node, constant, operation
from pymc_laplace.tape.program import examples

type Operands = Sequence[Any]
"""One entry for each input of a PyTensor node: a `Node`, or a plain object such as a sparse matrix."""

PYTHON_MODE = Mode(linker="py", optimizer="fast_compile")
_CALL_COST = 20_000


@dataclass(frozen=True)
class Call:
    """What an opaque node computes, the work for one member of a batch, and the NumPy calls made for any batch."""

    apply: Apply
    operands: Operands
    cost: float
    calls: int = 1


def flip(array: Array) -> Array:
    """Reverse all axes but the batch: from the tape's order to PyTensor's, or back."""
    return array.transpose(0, *range(array.ndim - 1, 0, -1))


def from_pytensor(variable: Any, value: Any) -> Any:
    if isinstance(variable.type, DenseTensorType | ScalarType) or type(variable.type).__name__ == "XTensorType":
        return constant(np.asarray(value).T)
    return value


def to_pytensor(variable: Any, value: Array) -> Any:
    if isinstance(variable.type, RandomType):
        return value.item().spawn(1)[0]
    array = read_only(np.asarray(value.T, variable.type.dtype))
    return array[()] if isinstance(variable.type, ScalarType) else array


def performer(apply: Apply) -> Callable[[list[Any]], list[Any]]:
    """A function that runs one PyTensor node in Python."""
    if isinstance(apply.op, HasInnerGraph):  # their own `perform` would start a compiler
        inputs = [variable.type() for variable in apply.inputs]
        function = pytensor.function(inputs, apply.op(*inputs, return_list=True), PYTHON_MODE, on_unused_input="ignore")
        return lambda values: function(*values)

    def perform(values: list[Any]) -> list[Any]:
        storage: list[list[Any]] = [[None] for _ in apply.outputs]
        apply.op.perform(apply, values, storage)
        return [cell[0] for cell in storage]

    return perform


def _arguments(apply: Apply, operands: Operands, arrays: Sequence[Array]) -> list[Any]:
    remaining = iter(arrays)
    pairs = zip(apply.inputs, operands, strict=True)
    return [to_pytensor(variable, next(remaining)) if isinstance(x, Node) else x for variable, x in pairs]


def nodes_among(operands: Operands) -> tuple[Node, ...]:
    return tuple(operand for operand in operands if isinstance(operand, Node))


def opaque(call: Call, kernel: Callable[..., Sequence[Array]], outputs: Sequence[tuple[Shape, Any]]) -> list[Node]:
    """The outputs, given as shape and dtype, of a batched kernel that returns a sequence."""
    args = nodes_among(call.operands)
    if all(arg.is_constant for arg in args):
        with np.errstate(all="ignore"):
            return [constant(array[0, ...]) for array in kernel(*(arg.data for arg in args))]
    node = operation("opaque", kernel, args, (), data=call, key=call.apply.op)
    return [
        operation("item", itemgetter(slot), (node,), shape, float if np.dtype(dtype).kind == "f" else dtype, slot, slot)
        for slot, (shape, dtype) in enumerate(outputs)
    ]


def one_at_a_time(apply: Apply, operands: Operands) -> list[Any]:
    """Any Op, through its `perform`. Where that raises, the result is NaN."""
    perform, args = performer(apply), nodes_among(operands)
    values = examples(args)
    try:
        with np.errstate(all="ignore"):
            results = perform(_arguments(apply, operands, values))
    except Exception as error:
        raise LaplaceError(
            f"The Op {apply.op} raised {type(error).__name__} at the starting point: {error}. "
            "Check its inputs, or pass `initvals` at which it works."
        ) from error
    if all(arg.is_constant for arg in args):
        return list(map(from_pytensor, apply.outputs, results))
    outputs = [(np.shape(result)[::-1], np.asarray(result).dtype) for result in results]

    call = Call(apply, operands, _CALL_COST + 10 * sum(arg.size for arg in args))
    return opaque(call, partial(_for_each_member, call, perform, outputs), outputs)


def _for_each_member(
    call: Call, perform: Callable[[list[Any]], list[Any]], outputs: Sequence[tuple[Shape, Any]], *arrays: Array
) -> list[Array]:
    batch = max(map(len, arrays))
    stacked = [
        np.full((batch, *shape), np.nan) if dtype.kind == "f" else np.zeros((batch, *shape), dtype)
        for shape, dtype in outputs
    ]
    for member in range(batch):
        try:
            values = perform(_arguments(call.apply, call.operands, [x[member % len(x), ...] for x in arrays]))
        except Exception:
            continue
        for array, value in zip(stacked, values, strict=True):
            array[member] = np.asarray(value).T
    return stacked
