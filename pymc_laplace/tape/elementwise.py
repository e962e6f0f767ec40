"""Elementwise nodes, simplified and stabilised as they are built."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps

from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.moves import broadcast, gather, origins, pad
from pymc_laplace.tape.node import Node, compact, constant, operation
from pymc_laplace.tape.primitives import IntegerOp, Primitive
from pymc_laplace.tape.ranges import decide, interval

type Operand = Node | float

PARAMETER_CHECK = ps.Switch()
"""Marks the switches that stand for a distribution's own checks of its parameters."""
_ASSOCIATIVE = frozenset({prim.ADD, prim.MUL, prim.MAXIMUM, prim.MINIMUM, prim.AND, prim.OR})
_COSTLY = frozenset({prim.GAMMALN, prim.PSI, prim.TRIGAMMA})
_ERFC_IS_TWO = -6
"""Below this, erfc differs from 2 by less than a rounding error."""


def is_check(node: Node) -> bool:
    return node.data is PARAMETER_CHECK


def apply(op: Any, *operands: Operand) -> Node:
    """`op` on broadcast operands. Arithmetic is in float64, unless `op` is an `IntegerOp`."""
    args = [arg if isinstance(arg, Node) else constant(float(arg)) for arg in operands]
    shape = args[0].shape
    if any(arg.shape != shape for arg in args):
        shape = np.broadcast_shapes(*(arg.shape for arg in args))
    if type(op) in (ps.Second, ps.Identity):
        return broadcast(args[-1], shape)
    if type(op) is ps.Cast:
        return broadcast(cast(_narrow(args[0]), op.o_type.dtype), shape)
    primitive = prim.INTEGER if type(op) is IntegerOp else prim.OF_SCALAR_OP[type(op)]
    if primitive in _ASSOCIATIVE and len(args) != 2:
        return reduce(lambda left, right: apply(op, left, right), args)
    args = [pad(_narrow(arg), len(shape)) for arg in args]
    if primitive not in prim.BITWISE and primitive not in prim.PREDICATES:
        scalar_op, dtype = (op.op, op.dtype) if isinstance(op, IntegerOp) else (op, float)
        conditions = int(isinstance(scalar_op, ps.Switch))
        args[conditions:] = [cast(arg, dtype) for arg in args[conditions:]]
    if primitive is prim.MUL and (others := [arg for arg in args if arg.uniform != 1]) != args:
        return broadcast((others or args)[0], shape)
    simpler = None if all(arg.is_constant for arg in args) else _simplify(op, primitive, args)
    return broadcast(simpler or _plain(op, primitive, args), shape)


def _plain(op: Any, primitive: Primitive, args: list[Node]) -> Node:
    values = args if primitive in prim.BITWISE else args[-1:]
    dtype = bool if primitive in prim.PREDICATES else np.result_type(*(arg.dtype for arg in values))
    shape = tuple(0 if 0 in lengths else max(lengths) for lengths in zip(*(arg.shape for arg in args), strict=True))
    return operation(primitive, tuple(args), shape, dtype, op, (op, op is PARAMETER_CHECK))


def _narrow(x: Node) -> Node:
    """Strip broadcasting, so that work is done at the smallest size."""
    if x.primitive is prim.BROADCAST:
        return x.args[0]
    if x.is_constant and x.size > 1:
        if x.uniform is not None:
            return constant(np.array(x.uniform, x.dtype))
        if 0 in x.value.strides and compact(x.value).size < x.size:
            return constant(compact(x.value))
    return x


def cast(x: Node, dtype: Any) -> Node:
    dtype = np.dtype(float if np.dtype(dtype).kind == "f" else dtype)
    if x.dtype == dtype:
        return x
    return operation(prim.CAST, (x,), x.shape, dtype, key=dtype)


def add(*terms: Operand) -> Node:
    return apply(ps.add, *terms) if terms else constant(0.0)


def subtract(left: Operand, right: Operand) -> Node:
    return apply(ps.sub, left, right)


def multiply(*factors: Operand) -> Node:
    return apply(ps.mul, *factors)


def chain(left: Node, right: Node) -> Node:
    """A product by the chain rule. Between constants zero wins at once, as it does in an absorbing `Program`."""
    product = multiply(left, right)
    if product.is_constant and np.isnan(compact(product.data)).any():
        return switch(apply(ps.or_, apply(ps.eq, left, 0), apply(ps.eq, right, 0)), 0, product)
    return product


def negate(x: Operand) -> Node:
    return apply(ps.neg, x)


def exp(x: Operand) -> Node:
    return apply(ps.exp, x)


def log(x: Operand) -> Node:
    return apply(ps.log, x)


def switch(condition: Node, chosen: Operand, otherwise: Operand) -> Node:
    return apply(ps.switch, condition, chosen, otherwise)


def _simplify(op: Any, primitive: Primitive, args: list[Node]) -> Node | None:
    if primitive in prim.PREDICATES:
        outcome = decide(primitive, *args)
        return None if outcome is None else constant(outcome)
    if primitive in _COSTLY:
        return _on_distinct_values(op, *args)
    return _RULES[primitive](*args) if primitive in _RULES else None


def _on_distinct_values(op: Any, x: Node) -> Node | None:
    """gammaln(counts + scalar) needs one evaluation for each distinct count."""
    if x.primitive is not prim.ADD or not (terms := _offset_and_small(x)):
        return None
    data, scalar = terms
    distinct, index = np.unique(data.value, return_inverse=True)
    if 2 * len(distinct) > data.size:
        return None
    return gather([apply(op, add(constant(distinct), scalar))], index.reshape(data.shape))


def _add(left: Node, right: Node) -> Node | None:
    for one, other in ((left, right), (right, left)):
        if one.uniform == 0:
            return other
        if one.primitive is prim.NEG:
            return subtract(other, one.args[0])
        if one.is_constant and other.primitive is prim.ADD and (offset := _offset_and_small(other)):
            return add(add(one, offset[0]), offset[1])
        if one.uniform == 1 and other.primitive is prim.ERF:
            return apply(ps.erfc, negate(other.args[0]))
    return None


def _offset_and_small(x: Node) -> tuple[Node, Node] | None:
    """The terms of a sum of data and one number."""
    small, data = sorted(x.args, key=lambda arg: arg.size)
    return (data, small) if data.is_constant and small.size == 1 < data.size else None


def _subtract(left: Node, right: Node) -> Node | None:
    if right.uniform == 0:
        return left
    if left.uniform == 0:
        return negate(right)
    if right.primitive is prim.NEG:
        return add(left, right.args[0])
    if right.is_constant and left.primitive is prim.ADD and _offset_and_small(left):
        return add(left, negate(right))
    return _complement(right) if left.uniform == 1 else None


def _complement(p: Node) -> Node | None:
    """1 - p without cancellation, for the logistic, probit and complementary log-log links."""
    if p.primitive is prim.SIGMOID:
        return apply(ps.sigmoid, negate(p.args[0]))
    if p.primitive is prim.SUB and p.args[0].uniform == 1:
        return p.args[1]
    if p.primitive is prim.NEG and p.args[0].primitive is prim.EXPM1:
        return exp(p.args[0].args[0])
    if p.primitive is prim.ERF:
        return apply(ps.erfc, p.args[0])
    if p.primitive is prim.MUL and p.args[0].uniform == 0.5 and p.args[1].primitive is prim.ERFC:
        return multiply(0.5, apply(ps.erfc, negate(p.args[1].args[0])))
    return None


def _multiply(left: Node, right: Node) -> Node | None:
    if right.is_constant:
        return multiply(right, left)
    if left.uniform in (0, -1):
        return left if left.uniform == 0 else negate(right)
    if left.is_constant and right.primitive is prim.NEG:
        return multiply(negate(left), right.args[0])
    if left.is_constant and right.primitive is prim.MUL and right.args[0].is_constant:
        factor = multiply(left, right.args[0])
        return multiply(factor, right.args[1]) if interval(factor).is_finite else None
    return apply(ps.sqr, left) if left is right else None


def _negate(x: Node) -> Node | None:
    if x.primitive is prim.MUL and x.args[0].is_constant:
        return multiply(negate(x.args[0]), x.args[1])
    return x.args[0] if x.primitive is prim.NEG else None


def _power(base: Node, exponent: Node) -> Node | None:
    if exponent.uniform in (0, 1):
        return base if exponent.uniform else constant(1.0)
    if exponent.uniform in (-0.5, -1, -2):
        return apply(ps.reciprocal, apply(ps.pow, base, negate(exponent)))
    return apply(ps.sqr, base) if exponent.uniform == 2 else apply(ps.sqrt, base) if exponent.uniform == 0.5 else None


def _beside_one(x: Node) -> Node | None:
    """y, where x is 1 + y."""
    if x.primitive is prim.SUB and x.args[0].uniform == 1:
        return negate(x.args[1])
    if x.primitive is prim.ADD:
        return next((other for one, other in (x.args, x.args[::-1]) if one.uniform == 1), None)
    return None


def _reciprocal(x: Node) -> Node | None:
    rest = _beside_one(x)
    if rest and rest.primitive is prim.EXP:
        return apply(ps.sigmoid, negate(rest.args[0]))
    return x.args[0] if x.primitive is prim.RECIPROCAL else None


def _log(x: Node) -> Node | None:
    if x.primitive is prim.EXP:
        return x.args[0]
    if x.primitive is prim.SIGMOID:
        return negate(apply(ps.softplus, negate(x.args[0])))
    if x.primitive is prim.ERFC:
        inner = apply(ps.maximum, x.args[0], _ERFC_IS_TWO)
        return subtract(log(apply(ps.erfcx, inner)), apply(ps.sqr, inner))
    if x.primitive is prim.NEG and x.args[0].primitive is prim.EXPM1:
        return apply(ps.log1mexp, x.args[0].args[0])
    if x.primitive is prim.MUL and any(arg.primitive in (prim.EXP, prim.ERFC) for arg in x.args):
        return add(*map(log, x.args))
    if x.primitive.is_move and len(x.args) == 1 and (x.args[0].size < x.size or _is_exponential(x.args[0])):
        return gather([log(x.args[0])], origins(x)[0])
    rest = _beside_one(x)
    return apply(ps.log1p, rest) if rest else None


def _is_exponential(x: Node) -> bool:
    return (
        _is_exponential(x.args[0])
        if x.primitive.is_move and len(x.args) == 1
        else x.primitive in (prim.EXP, prim.SIGMOID)
    )


def _log1p(x: Node) -> Node | None:
    if x.primitive is prim.EXP:
        return apply(ps.softplus, x.args[0])
    p = negate(x)
    if p.primitive is prim.EXP:
        return apply(ps.log1mexp, p.args[0])
    complement = _complement(p)
    return log(complement) if complement else None


def _log1mexp(x: Node) -> Node | None:
    """The function is its own inverse, where it is defined."""
    return switch(apply(ps.le, x.args[0], 0), x.args[0], np.nan) if x.primitive is prim.LOG1MEXP else None


def _upper_gamma(shape: Node, x: Node) -> Node | None:
    return exp(negate(switch(apply(ps.ge, x, 0), x, np.nan))) if shape.uniform == 1 else None


def _absolute(x: Node) -> Node | None:
    """|a exp(b)| as |a| exp(b), which keeps the logarithm of a determinant in range."""
    return (
        multiply(apply(ps.abs, x.args[0]), x.args[1])
        if x.primitive is prim.MUL and x.args[1].primitive is prim.EXP
        else None
    )


def _switch(condition: Node, chosen: Node, otherwise: Node) -> Node | None:
    if condition.uniform is not None:
        return chosen if condition.uniform else otherwise
    if chosen is otherwise or (chosen.uniform is not None and chosen.uniform == otherwise.uniform):
        return chosen
    if not condition.is_constant:
        return otherwise if chosen.uniform == 0 and _vanishes_where(condition, otherwise) else None
    for sign, one, other in ((1, chosen, otherwise), (-1, otherwise, chosen)):
        if one.primitive is prim.NEG and one.args[0] is other:
            return multiply(switch(condition, -sign, sign), other)
    if (
        chosen.primitive.is_elementwise
        and chosen.primitive is otherwise.primitive
        and chosen.primitive not in (prim.SWITCH, prim.INTEGER)
    ):
        return _shared_function(condition, chosen, otherwise)
    return None


def _vanishes_where(condition: Node, x: Node) -> bool:
    """Whether the condition is ±x = 0."""
    if condition.primitive is not prim.EQ or condition.args[1].uniform != 0:
        return False
    tested = condition.args[0]
    if x.primitive is tested.primitive is prim.MUL and x.args[1] is tested.args[1] and x.args[0].is_constant:
        return tested.args[0].is_constant and np.array_equal(np.abs(x.args[0].data), np.abs(tested.args[0].data))
    return tested is (x.args[0] if x.primitive is prim.NEG else x)


def _shared_function(condition: Node, chosen: Node, otherwise: Node) -> Node | None:
    """switch(c, f(a), f(b)) as f(switch(c, a, b))."""
    pairs = list(zip(chosen.args, otherwise.args, strict=True))
    if sum(not (a is b or (a.is_constant and b.is_constant)) for a, b in pairs) > 1 or chosen.dtype != float:
        return None
    if min(chosen.size, otherwise.size) < condition.size:
        return None
    return apply(chosen.data, *(switch(condition, a, b) for a, b in pairs))


def _logical(neutral: bool) -> Callable[[Node, Node], Node | None]:
    def rule(left: Node, right: Node) -> Node | None:
        for one, other in ((left, right), (right, left)):
            if one.uniform is not None and one.dtype == other.dtype == bool:
                return other if one.uniform == neutral else one
        return None

    return rule


_RULES: dict[Primitive, Callable[..., Node | None]] = {
    prim.ADD: _add,
    prim.SUB: _subtract,
    prim.MUL: _multiply,
    prim.NEG: _negate,
    prim.TRUE_DIV: lambda top, bottom: multiply(top, apply(ps.reciprocal, bottom)),
    prim.POW: _power,
    prim.RECIPROCAL: _reciprocal,
    prim.LOG: _log,
    prim.LOG1P: _log1p,
    prim.LOG1MEXP: _log1mexp,
    prim.GAMMAINCC: _upper_gamma,
    prim.ABS: _absolute,
    prim.SWITCH: _switch,
    prim.AND: _logical(True),
    prim.OR: _logical(False),
}
