"""The loop that adds up products of rows. It is the same for every model."""

import ctypes
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from pymc_laplace.support.arrays import Array
from pymc_laplace.support.machine_code import compiled

LANES = 32
_ALIGNMENT = 64
"""In bytes: a cache line."""


def new_table(rows: int, dtype: Any) -> Array:
    size = rows * LANES * np.dtype(dtype).itemsize
    raw = np.zeros(size + _ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(rows, LANES)


def product_loop(table: Array, weights: Array, places: Array) -> Callable[[], None]:
    """For each weight, and each (left, right, target, continues) in `places`, in turn:

    table[target] = weight · table[left] · table[right], plus the last result if it `continues`. A NaN counts as zero.
    """
    arrays = table, np.ascontiguousarray(weights, table.dtype), np.ascontiguousarray(places, np.int32)
    return partial(_compiled(table.itemsize), *(a.ctypes.data_as(ctypes.c_void_p) for a in arrays), len(weights))


@cache
def _compiled(itemsize: int) -> Any:
    from llvmlite import ir

    number, place, count = ir.FloatType() if itemsize == 4 else ir.DoubleType(), ir.IntType(32), ir.IntType(64)
    row, module = ir.VectorType(number, LANES), ir.Module()
    signature = ir.FunctionType(ir.VoidType(), [row.as_pointer(), number.as_pointer(), place.as_pointer(), count])
    function = ir.Function(module, signature, "loop")
    table, weights, places, length = function.args
    entry, body, end = (function.append_basic_block() for _ in range(3))
    ir.IRBuilder(entry).branch(body)
    ir.IRBuilder(end).ret_void()

    do, zero = ir.IRBuilder(body), row(None)
    step, last = do.phi(count), do.phi(row)
    *rows, continues = (do.load(do.gep(places, [do.add(do.mul(step, count(4)), count(k))])) for k in range(4))
    left, right, target = (do.gep(table, [index]) for index in rows)
    weight = do.insert_element(zero, do.load(do.gep(weights, [step])), place(0))
    product = do.shuffle_vector(weight, zero, ir.VectorType(place, LANES)(None))
    for factor in (left, right):
        product = do.fmul(product, do.load(factor, align=_ALIGNMENT))
    product = do.select(do.fcmp_ordered("==", product, product), product, zero)
    result = do.fadd(product, do.select(do.icmp_signed("!=", continues, place(0)), last, zero))
    do.store(result, target, align=_ALIGNMENT)
    following = do.add(step, count(1))
    for phi, first, later in ((step, count(0), following), (last, zero, result)):
        phi.add_incoming(first, entry)
        phi.add_incoming(later, body)
    do.cbranch(do.icmp_signed("<", following, length), body, end)
    return compiled(function)
