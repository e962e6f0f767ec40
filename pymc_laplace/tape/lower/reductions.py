"""Lowering of the Ops that reduce along axes. PyTensor keeps those on integers, which floats would round."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply

from pymc_laplace.tape import elementwise as ew
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape import reductions
from pymc_laplace.tape.lower.opaque import Call, one_at_a_time, opaque
from pymc_laplace.tape.moves import SHORT_AXIS, gather, reduce_axes, reshape, slices_along
from pymc_laplace.tape.node import Node
from pymc_laplace.tape.reductions import cumulative_sum, log_sum_exp, maximum, sum_axes


def _axes(apply: Apply, x: Node) -> list[int]:
    if apply.op.axis is None or not x.ndim:
        return list(range(x.ndim))
    return [x.ndim - 1 - int(axis) % x.ndim for axis in np.atleast_1d(apply.op.axis)]


def _reduced(apply: Apply, x: Node, reducer: Callable[[Node, list[int]], Node]) -> Node:
    axes = _axes(apply, x)
    return reshape(reducer(x, axes), tuple(length for axis, length in enumerate(x.shape) if axis not in axes))


def _is_in_floats(apply: Apply) -> bool:
    dtypes = (apply.outputs[0].dtype, getattr(apply.op, "acc_dtype", None) or "float64")
    return all(dtype.startswith("float") for dtype in dtypes)


def total(apply: Apply, x: Node) -> Any:
    if _is_in_floats(apply):
        return _reduced(apply, ew.cast(x, float), sum_axes)
    if x.dtype == bool and apply.outputs[0].dtype == apply.op.acc_dtype == "int64":
        return ew.cast(_reduced(apply, ew.cast(x, float), sum_axes), "int64")
    return one_at_a_time(apply, [x])


def every(apply: Apply, x: Node) -> Node:
    return _reduced(apply, ew.cast(x, bool), lambda x, axes: reduce_axes(prim.ALL, x, axes, bool))


def some(apply: Apply, x: Node) -> Node:
    return _reduced(apply, ew.cast(x, bool), lambda x, axes: reduce_axes(prim.ANY, x, axes, bool))


def largest(apply: Apply, x: Node) -> Any:
    return _reduced(apply, x, maximum) if _is_in_floats(apply) and x.size else one_at_a_time(apply, [x])


def smallest(apply: Apply, x: Node) -> Any:
    if not (_is_in_floats(apply) and x.size):
        return one_at_a_time(apply, [x])
    return ew.negate(_reduced(apply, ew.negate(x), maximum))


def product(apply: Apply, x: Node) -> Any:
    if not (_is_in_floats(apply) and x.size):
        return one_at_a_time(apply, [x])
    x, axes = ew.cast(x, float), _axes(apply, x)
    if math.prod(x.shape[axis] for axis in axes) <= SHORT_AXIS:
        return ew.multiply(*(gather([x], index) for index in slices_along(x.shape, axes)))
    shape = tuple(length for axis, length in enumerate(x.shape) if axis not in axes)
    shifted = tuple(axis + 1 for axis in axes)
    return opaque(Call(apply, [x], x.size), lambda array: [array.prod(shifted)], [(shape, float)])


def cumulative(apply: Apply, x: Node) -> Any:
    axes = _axes(apply, x)
    if len(axes) != 1 or not _is_in_floats(apply):
        return one_at_a_time(apply, [x])
    if apply.op.mode == "add":
        return cumulative_sum(x, axes[0])
    return opaque(Call(apply, [x], x.size), lambda array: [array.cumprod(axes[0] + 1)], [(x.shape, float)])


def log_total_exp(apply: Apply, x: Node) -> Node:
    return _reduced(apply, ew.cast(x, float), log_sum_exp)


def log_add_exp(apply: Apply, *terms: Node) -> Node:
    """Unlike an Elemwise, this Op takes operands that have fewer axes than its result."""
    ndim = max(term.ndim for term in terms)
    return reductions.log_add_exp(*(reshape(ew.cast(x, float), x.shape + (1,) * (ndim - x.ndim)) for x in terms))


def log_softmax(apply: Apply, x: Node) -> Node:
    return ew.subtract(x, log_sum_exp(ew.cast(x, float), _axes(apply, x)))


def softmax(apply: Apply, x: Node) -> Node:
    return ew.exp(log_softmax(apply, x))
