"""First and second partial derivatives of elementwise nodes, from PyTensor's rules."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import toposort
from pytensor.graph.utils import MethodNotDefined
from pytensor.tensor.elemwise import Elemwise

from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.elementwise import add, apply, cast, multiply, negate, subtract, switch
from pymc_laplace.tape.node import Node, constant
from pymc_laplace.tape.primitives import Primitive
from pymc_laplace.tape.reductions import frozen

NO_DERIVATIVE = (NullTypeGradError, NotImplementedError, MethodNotDefined)
_APPLICABLE = {*prim.OF_SCALAR_OP, ps.Second, ps.Identity, ps.Cast}
_STENCIL = {-2: 1 / 12, -1: -8 / 12, 1: 8 / 12, 2: -1 / 12}
_RELATIVE_STEP = 5e-4
"""Near the fifth root of the machine epsilon, where this stencil's truncation and rounding errors balance."""
_COMMON: dict[Primitive, tuple[Callable[[Node, Node], Node], Callable[[Node, Node], Node]]] = {
    prim.EXP: (lambda x, y: y, lambda x, y: y),
    prim.LOG: (lambda x, y: apply(ps.reciprocal, x), lambda x, y: negate(apply(ps.sqr, apply(ps.reciprocal, x)))),
    prim.SQR: (lambda x, y: multiply(2, x), lambda x, y: constant(2.0)),
    prim.RECIPROCAL: (lambda x, y: multiply(-1, y, y), lambda x, y: multiply(2, y, y, y)),
    prim.SOFTPLUS: (lambda x, y: apply(ps.sigmoid, x), lambda x, y: partial(apply(ps.sigmoid, x), 0)),
    prim.SIGMOID: (
        lambda x, y: multiply(y, subtract(1, y)),
        lambda x, y: multiply(y, subtract(1, y), subtract(subtract(1, y), y)),
    ),
    prim.SQRT: (
        lambda x, y: multiply(0.5, apply(ps.reciprocal, y)),
        lambda x, y: multiply(-0.25, apply(ps.reciprocal, y), apply(ps.reciprocal, x)),
    ),
    prim.LOG1P: (
        lambda x, y: apply(ps.reciprocal, add(1, x)),
        lambda x, y: negate(apply(ps.sqr, apply(ps.reciprocal, add(1, x)))),
    ),
    prim.GAMMALN: (lambda x, y: apply(ps.psi, x), lambda x, y: apply(ps.tri_gamma, x)),
}
"""Both derivatives of y(x), for the functions in nearly every model. Asking PyTensor takes 5% of a small fit."""


def guarded(node: Node) -> Node | None:
    """The live branch of a switch whose other branch only marks a point as impossible."""
    if node.primitive is not prim.SWITCH:
        return None
    for live, dead in (node.args[1:], node.args[:0:-1]):
        if dead.uniform is not None and not np.isfinite(dead.uniform):
            return live
    return None


def partial(node: Node, *slots: int) -> Node:
    """The derivative with respect to the arguments in `slots`, one after the other."""
    if (node.primitive.slopes or node.primitive in (prim.MUL, prim.SWITCH)) and len(slots) > 1:
        return constant(float(node.primitive is prim.MUL and slots[0] != slots[1]))
    if node.primitive.slopes:
        return constant(node.primitive.slopes[slots[0]])
    if node.primitive is prim.MUL:
        return node.args[1 - slots[0]]
    if node.primitive is prim.SWITCH:
        if slots[0] and (live := guarded(node)):
            return constant(float(live is node.args[slots[0]]))
        return switch(node.args[0], slots[0] == 1, slots[0] == 2)
    if node.primitive in _COMMON:
        return _COMMON[node.primitive][len(slots) - 1](node.args[0], node)
    return _derivative(node.data, list(node.args), slots)


def _derivative(op: Any, args: list[Node], slots: tuple[int, ...]) -> Node:
    rule = _rule(op, len(args), slots)
    if rule is None:
        return _differenced(op, args, slots)
    inputs, steps, output = rule
    known = dict(zip(inputs, args, strict=True))

    def lookup(variable: Any) -> Node:
        return cast(constant(variable.data), float) if isinstance(variable, Constant) else known[variable]

    for step in steps:
        known[step.out] = apply(step.op.scalar_op, *map(lookup, step.inputs))
    return lookup(output)


@cache
def _rule(op: Any, arity: int, slots: tuple[int, ...]) -> tuple[list[Any], list[Any], Any] | None:
    """PyTensor's derivative as a scalar graph; None where it has none, or only a loop that NumPy cannot batch."""
    if len(slots) > 1 and any(_rule(op, arity, (slot,)) is None for slot in slots):  # such loops take long to build
        return None
    inputs = [pt.lscalar() if isinstance(op, ps.PolyGamma) and slot == 0 else pt.dscalar() for slot in range(arity)]
    output = Elemwise(op)(*inputs)
    try:
        for slot in slots:
            output = pt.grad(output, inputs[slot], disconnected_inputs="ignore")
    except NO_DERIVATIVE:
        return None
    steps = list(toposort([output]))
    plain = all(isinstance(step.op, Elemwise) and type(step.op.scalar_op) in _APPLICABLE for step in steps)
    return (inputs, steps, output) if plain else None


def _differenced(op: Any, args: list[Node], slots: tuple[int, ...]) -> Node:
    """Fourth-order differences of the next lower derivative."""
    slot, *rest = sorted(slots, key=lambda slot: _rule(op, len(args), (slot,)) is not None)
    size = apply(ps.abs, frozen(args[slot]))
    step = frozen(multiply(_RELATIVE_STEP, switch(apply(ps.eq, size, 0), 1, size)))
    terms = []
    for offset, weight in _STENCIL.items():
        moved = [*args[:slot], subtract(args[slot], multiply(-offset, step)), *args[slot + 1 :]]
        terms.append(multiply(weight, _derivative(op, moved, tuple(rest)) if rest else apply(op, *moved)))
    return apply(ps.true_div, add(*terms), step)
