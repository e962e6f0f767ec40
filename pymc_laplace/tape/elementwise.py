"""Elementwise nodes, simplified and stabilised as they are built. A node's kind is its scalar Op's class name."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps

from pymc_laplace.tape.bounds import decide, interval
from pymc_laplace.tape.kernels import IntegerOp, kernel_of
from pymc_laplace.tape.moves import MOVES, broadcast, gather, origins, pad
from pymc_laplace.tape.node import Node, compact, constant, is_elementwise, operation

type Operand = Node | float

COMPARISONS = frozenset({"LT", "LE", "GT", "GE", "EQ", "NEQ"})
PARAMETER_CHECK = ps.Switch()
"""Marks the switches that stand for a distribution's own checks of its parameters."""
PREDICATES = COMPARISONS | {"IsNan", "IsInf"}
_INTEGER_OPS = frozenset({"AND", "OR", "XOR", "Invert"})
_COSTLY = frozenset({"GammaLn", "Psi", "TriGamma"})


def is_check(node: Node) -> bool:
    return node.data is PARAMETER_CHECK


def apply(op: Any, *operands: Operand) -> Node:
    """`op` on broadcast operands. Arithmetic is in float64, unless `op` is an `IntegerOp`."""
    args = [arg if isinstance(arg, Node) else constant(float(arg)) for arg in operands]
    kind, shape = type(op).__name__, args[0].shape
    if any(arg.shape != shape for arg in args):
        shape = np.broadcast_shapes(*(arg.shape for arg in args))
    if kind in ("Add", "Mul", "Maximum", "Minimum", "AND", "OR") and len(args) != 2:
        return reduce(lambda left, right: apply(op, left, right), args)
    if kind in ("Second", "Identity"):
        return broadcast(args[-1], shape)
    args = [pad(_narrow(arg), len(shape)) for arg in args]
    if kind == "Cast":
        return broadcast(cast(args[0], op.o_type.dtype), shape)
    if kind not in _INTEGER_OPS and kind not in PREDICATES:
        scalar_op, dtype = (op.op, op.dtype) if isinstance(op, IntegerOp) else (op, float)
        conditions = int(isinstance(scalar_op, ps.Switch))
        args[conditions:] = [cast(arg, dtype) for arg in args[conditions:]]
    if kind == "Mul" and (others := [arg for arg in args if arg.uniform != 1]) != args:
        return broadcast((others or args)[0], shape)
    simpler = None if all(arg.is_constant for arg in args) else _simplify(op, kind, args)
    return broadcast(simpler or _plain(op, kind, args), shape)


def _plain(op: Any, kind: str, args: list[Node]) -> Node:
    values = args if kind in _INTEGER_OPS else args[-1:]
    dtype = bool if kind in PREDICATES else np.result_type(*(arg.dtype for arg in values))
    shape = tuple(0 if 0 in lengths else max(lengths) for lengths in zip(*(arg.shape for arg in args), strict=True))
    return operation(kind, kernel_of(op), tuple(args), shape, dtype, op, (op, op is PARAMETER_CHECK))


def _narrow(x: Node) -> Node:
    """Strip broadcasting, so that work is done at the smallest size."""
    if x.kind == "broadcast":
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
    return operation("cast", lambda array: array.astype(dtype), (x,), x.shape, dtype, key=dtype)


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


def _simplify(op: Any, kind: str, args: list[Node]) -> Node | None:
    if kind in PREDICATES:
        outcome = decide(kind, *args)
        return None if outcome is None else constant(outcome)
    if kind in _COSTLY:
        return _on_distinct_values(op, *args)
    return _RULES[kind](*args) if kind in _RULES else None


def _on_distinct_values(op: Any, x: Node) -> Node | None:
    """gammaln(counts + scalar) needs one evaluation for each distinct count."""
    if x.kind != "Add" or not (terms := _offset_and_small(x)):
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
        if one.kind == "Neg":
            return subtract(other, one.args[0])
        if one.is_constant and other.kind == "Add" and (offset := _offset_and_small(other)):
            return add(add(one, offset[0]), offset[1])
        if one.uniform == 1 and other.kind == "Erf":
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
    if right.kind == "Neg":
        return add(left, right.args[0])
    if right.is_constant and left.kind == "Add" and _offset_and_small(left):
        return add(left, negate(right))
    return _complement(right) if left.uniform == 1 else None


def _complement(p: Node) -> Node | None:
    """1 - p without cancellation, for the logistic, probit and complementary log-log links."""
    if p.kind == "Sigmoid":
        return apply(ps.sigmoid, negate(p.args[0]))
    if p.kind == "Sub" and p.args[0].uniform == 1:
        return p.args[1]
    if p.kind == "Neg" and p.args[0].kind == "Expm1":
        return exp(p.args[0].args[0])
    if p.kind == "Erf":
        return apply(ps.erfc, p.args[0])
    if p.kind == "Mul" and p.args[0].uniform == 0.5 and p.args[1].kind == "Erfc":
        return multiply(0.5, apply(ps.erfc, negate(p.args[1].args[0])))
    return None


def _multiply(left: Node, right: Node) -> Node | None:
    if right.is_constant:
        return multiply(right, left)
    if left.uniform in (0, -1):
        return left if left.uniform == 0 else negate(right)
    if left.is_constant and right.kind == "Neg":
        return multiply(negate(left), right.args[0])
    if left.is_constant and right.kind == "Mul" and right.args[0].is_constant:
        factor = multiply(left, right.args[0])
        return multiply(factor, right.args[1]) if interval(factor).is_finite else None
    return apply(ps.sqr, left) if left is right else None


def _negate(x: Node) -> Node | None:
    if x.kind == "Mul" and x.args[0].is_constant:
        return multiply(negate(x.args[0]), x.args[1])
    return x.args[0] if x.kind == "Neg" else None


def _power(base: Node, exponent: Node) -> Node | None:
    if exponent.uniform in (0, 1):
        return base if exponent.uniform else constant(1.0)
    if exponent.uniform in (-0.5, -1, -2):
        return apply(ps.reciprocal, apply(ps.pow, base, negate(exponent)))
    return apply(ps.sqr, base) if exponent.uniform == 2 else apply(ps.sqrt, base) if exponent.uniform == 0.5 else None


def _beside_one(x: Node) -> Node | None:
    """y, where x is 1 + y."""
    if x.kind == "Sub" and x.args[0].uniform == 1:
        return negate(x.args[1])
    if x.kind == "Add":
        return next((other for one, other in (x.args, x.args[::-1]) if one.uniform == 1), None)
    return None


def _reciprocal(x: Node) -> Node | None:
    rest = _beside_one(x)
    if rest and rest.kind == "Exp":
        return apply(ps.sigmoid, negate(rest.args[0]))
    return x.args[0] if x.kind == "Reciprocal" else None


def _log(x: Node) -> Node | None:
    if x.kind == "Exp":
        return x.args[0]
    if x.kind == "Sigmoid":
        return negate(apply(ps.softplus, negate(x.args[0])))
    if x.kind == "Erfc":
        inner = apply(ps.maximum, x.args[0], -6)  # beyond that, erfc is 2
        return subtract(log(apply(ps.erfcx, inner)), apply(ps.sqr, inner))
    if x.kind == "Neg" and x.args[0].kind == "Expm1":
        return apply(ps.log1mexp, x.args[0].args[0])
    if x.kind == "Mul" and any(arg.kind in ("Exp", "Erfc") for arg in x.args):
        return add(*map(log, x.args))
    if x.kind in MOVES and len(x.args) == 1 and (x.args[0].size < x.size or _is_exponential(x.args[0])):
        return gather([log(x.args[0])], origins(x)[0])
    rest = _beside_one(x)
    return apply(ps.log1p, rest) if rest else None


def _is_exponential(x: Node) -> bool:
    return _is_exponential(x.args[0]) if x.kind in MOVES and len(x.args) == 1 else x.kind in ("Exp", "Sigmoid")


def _log1p(x: Node) -> Node | None:
    if x.kind == "Exp":
        return apply(ps.softplus, x.args[0])
    p = negate(x)
    if p.kind == "Exp":
        return apply(ps.log1mexp, p.args[0])
    complement = _complement(p)
    return log(complement) if complement else None


def _log1mexp(x: Node) -> Node | None:
    """The function is its own inverse, where it is defined."""
    return switch(apply(ps.le, x.args[0], 0), x.args[0], np.nan) if x.kind == "Log1mexp" else None


def _upper_gamma(shape: Node, x: Node) -> Node | None:
    return exp(negate(switch(apply(ps.ge, x, 0), x, np.nan))) if shape.uniform == 1 else None


def _absolute(x: Node) -> Node | None:
    """|a exp(b)| as |a| exp(b), which keeps the logarithm of a determinant in range."""
    return multiply(apply(ps.abs, x.args[0]), x.args[1]) if x.kind == "Mul" and x.args[1].kind == "Exp" else None


def _switch(condition: Node, chosen: Node, otherwise: Node) -> Node | None:
    if condition.uniform is not None:
        return chosen if condition.uniform else otherwise
    if chosen is otherwise:
        return chosen
    if not condition.is_constant:
        return None
    for sign, one, other in ((1, chosen, otherwise), (-1, otherwise, chosen)):
        if one.kind == "Neg" and one.args[0] is other:
            return multiply(switch(condition, -sign, sign), other)
    if is_elementwise(chosen) and chosen.kind == otherwise.kind and chosen.kind not in ("Switch", "IntegerOp"):
        return _shared_function(condition, chosen, otherwise)
    return None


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


_RULES: dict[str, Callable[..., Node | None]] = {
    "Add": _add,
    "Sub": _subtract,
    "Mul": _multiply,
    "Neg": _negate,
    "TrueDiv": lambda top, bottom: multiply(top, apply(ps.reciprocal, bottom)),
    "Pow": _power,
    "Reciprocal": _reciprocal,
    "Log": _log,
    "Log1p": _log1p,
    "Log1mexp": _log1mexp,
    "GammaIncC": _upper_gamma,
    "Abs": _absolute,
    "Switch": _switch,
    "AND": _logical(True),
    "OR": _logical(False),
}
