"""Lowering of scalar Ops and of checks."""

from functools import partial, reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph.basic import Apply

from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import elementwise as ew
from pymc_laplace.tape import failures
from pymc_laplace.tape.lower.opaque import Call, one_at_a_time, opaque
from pymc_laplace.tape.node import Node
from pymc_laplace.tape.primitives import OF_SCALAR_OP, IntegerOp
from pymc_laplace.tape.reductions import stable_log

SCALAR_OPS = frozenset({*OF_SCALAR_OP, ps.Second, ps.Identity, ps.Cast, ps.Clip})
_SAME_IN_ANY_DTYPE = (ps.Second, ps.Identity, ps.Cast, ps.LogicalComparison, ps.FixedLogicalComparison)
_BITWISE = (ps.AND, ps.OR, ps.XOR, ps.Invert)
_ON_BOOLEANS = {ps.Add: ps.or_, ps.Maximum: ps.or_, ps.Mul: ps.and_, ps.Minimum: ps.and_}
_ON_INTEGERS = (ps.Add, ps.Mul, ps.Sub, ps.Neg, ps.Abs, ps.Maximum, ps.Minimum, ps.IntDiv, ps.Mod, ps.Switch)


def scalar_op(apply: Apply) -> Any:
    return getattr(apply.op, "scalar_op", apply.op)


def elementwise(apply: Apply, *operands: Node) -> Any:
    """Arithmetic on floats is in float64. That on integers and booleans is exact, and wraps around as NumPy's does."""
    op, dtype = scalar_op(apply), apply.outputs[0].dtype
    if type(op) not in SCALAR_OPS:
        return one_at_a_time(apply, operands)
    if isinstance(op, _SAME_IN_ANY_DTYPE + _BITWISE):
        return ew.apply(op, *operands)
    values = operands[1:] if isinstance(op, ps.Switch) else operands
    is_float = dtype.startswith("float") or any(x.dtype == float for x in values)  # new data may be fractional
    if isinstance(op, ps.Clip):
        return _clip(ps.switch if is_float else IntegerOp(ps.switch, dtype), *operands)
    if is_float:
        return stable_log(*operands) if isinstance(op, ps.Log) else ew.apply(op, *operands)
    if dtype == "bool" and type(op) in _ON_BOOLEANS:
        return ew.apply(_ON_BOOLEANS[type(op)], *operands)
    if not isinstance(op, ps.Switch if dtype == "bool" else _ON_INTEGERS):
        return one_at_a_time(apply, operands)
    exact = partial(ew.apply, IntegerOp(op, dtype))
    return reduce(exact, operands) if isinstance(op, ps.Add | ps.Mul) else exact(*operands)


def _clip(switch: Any, x: Node, low: Node, high: Node) -> Node:
    """Unlike NumPy, PyTensor tries the lower bound first."""
    return ew.apply(switch, ew.apply(ps.lt, x, low), low, ew.apply(switch, ew.apply(ps.gt, x, high), high, x))


def check(apply: Apply, x: Node, *conditions: Node) -> Node:
    """Where its conditions fail, a distribution's check gives -inf. Any other is an Op that raises."""
    valid = ew.apply(ps.and_, *(ew.cast(condition, bool) for condition in conditions))
    if isinstance(apply.op, CheckParameterValue) and apply.op.can_be_replaced_by_ninf and x.dtype == float:
        return ew.apply(ew.PARAMETER_CHECK, valid, x, -np.inf)
    if valid.is_constant:
        if not valid.uniform:
            raise ValueError(apply.op.msg)
        return x
    if x.dtype != float:
        return one_at_a_time(apply, [x, *conditions])[0]

    def report(holds: Array) -> list[Array]:
        if not holds.all():
            failures.record(apply.op, apply.op.exc_type(apply.op.msg), np.flatnonzero(~holds))
        return [holds]

    return ew.apply(ew.PARAMETER_CHECK, opaque(Call(apply, [valid], 1), report, [((), bool)])[0], x, np.nan)
