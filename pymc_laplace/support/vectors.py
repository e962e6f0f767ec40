"""Elementwise formulas, written with Python's operators and compiled to loops over SIMD vectors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pymc_laplace.support.machine_code import compiled

_BYTES = 64
"""Of a vector. Where registers are narrower, its halves hide each other's latency."""


def _arithmetic(of_floats: str, of_integers: str = "") -> tuple[Callable[..., Any], Callable[..., Any]]:
    def operate(left: Vector, right: Any) -> Vector:
        if left.dtype.kind == "f":
            return left.like(getattr(left.builder, of_floats)(left.value, left.lifted(right), flags=("contract",)))
        return left.like(getattr(left.builder, of_integers)(left.value, left.lifted(right)))

    return operate, lambda right, left: operate(right.like(right.lifted(left)), right)


class Vector:
    """Floats, or unsigned integers of the same width. A plain number in an operation is broadcast."""

    def __init__(self, builder: Any, value: Any, dtype: Any) -> None:
        self.builder, self.value, self.dtype = builder, value, np.dtype(dtype)

    __add__, __radd__ = _arithmetic("fadd", "add")
    __sub__, __rsub__ = _arithmetic("fsub", "sub")
    __mul__, __rmul__ = _arithmetic("fmul", "mul")
    __truediv__, __rtruediv__ = _arithmetic("fdiv")
    __and__, __lshift__, __rshift__ = (_arithmetic("", name)[0] for name in ("and_", "shl", "lshr"))

    def like(self, value: Any) -> Vector:
        return Vector(self.builder, value, self.dtype)

    def lifted(self, other: Any) -> Any:
        return other.value if isinstance(other, Vector) else self.value.type(self.dtype.type(other).item())

    def where(self, comparison: str, other: Any, chosen: Any, otherwise: Any) -> Vector:
        """A comparison with NaN is false."""
        holds = self.builder.fcmp_ordered(comparison, self.value, self.lifted(other))
        return self.like(self.builder.select(holds, self.lifted(chosen), self.lifted(otherwise)))

    def viewed(self) -> Vector:
        """The bits of floats as integers, or the other way round."""
        dtype = np.dtype(f"{'u' if self.dtype.kind == 'f' else 'f'}{self.dtype.itemsize}")
        return Vector(self.builder, self.builder.bitcast(self.value, _type(dtype)), dtype)


def _type(dtype: np.dtype) -> Any:
    from llvmlite import ir

    floats = {4: ir.FloatType(), 8: ir.DoubleType()}
    element = floats[dtype.itemsize] if dtype.kind == "f" else ir.IntType(8 * dtype.itemsize)
    return ir.VectorType(element, _BYTES // dtype.itemsize)


def loop_of(formula: Callable[[Vector], Vector], dtype: np.dtype) -> Any:
    """A function of the source's address, the result's, and a length of a vector or more. The last one overlaps."""
    from llvmlite import ir

    vector, count = _type(dtype), ir.IntType(64)
    signature = ir.FunctionType(ir.VoidType(), [vector.element.as_pointer(), vector.element.as_pointer(), count])
    function = ir.Function(ir.Module(), signature, "loop")
    *arrays, length = function.args
    entry, body, end = (function.append_basic_block() for _ in range(3))
    ir.IRBuilder(entry).branch(body)
    ir.IRBuilder(end).ret_void()

    do = ir.IRBuilder(body)
    step, last = do.phi(count), do.sub(length, count(vector.count))
    has_more = do.icmp_signed("<", step, last)
    source, result = (do.bitcast(do.gep(x, [do.select(has_more, step, last)]), vector.as_pointer()) for x in arrays)
    do.store(formula(Vector(do, do.load(source, align=1), dtype)).value, result, align=1)
    step.add_incoming(count(0), entry)
    step.add_incoming(do.add(step, count(vector.count)), body)
    do.cbranch(has_more, body, end)
    return compiled(function)
