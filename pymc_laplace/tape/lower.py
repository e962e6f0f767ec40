"""From a PyTensor graph to tape nodes."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors, walk_toposort
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape

from pymc_laplace.tape import elementwise as ew
from pymc_laplace.tape import lower_indexing as indexing
from pymc_laplace.tape import lower_linalg as linalg
from pymc_laplace.tape.lower_random import random_variable
from pymc_laplace.tape.lower_scan import scan
from pymc_laplace.tape.moves import SHORT_AXIS, gather, reduce_axes, reshape, slices_along
from pymc_laplace.tape.node import Node, constant, full
from pymc_laplace.tape.opaque import Call, from_pytensor, nodes_among, one_at_a_time, opaque
from pymc_laplace.tape.reductions import cumulative_sum, log_add_exp, log_sum_exp, maximum, stable_log, sum_axes


def lower(outputs: Sequence[Any], known: dict[Any, Any], noise: Node | None = None) -> list[Any]:
    """Nodes for `outputs`. `known` maps PyTensor variables to nodes, and gains what is lowered.

    Shared variables are read now. Random variables draw from `noise`, an input that holds one generator for
    each member of the batch.
    """

    def lookup(variable: Any) -> Any:
        if variable not in known:
            known[variable] = noise if isinstance(variable.type, RandomType) else _leaf(variable)
        return known[variable]

    for apply in _pending(outputs, known):
        unread = _shape_only(apply)
        operands = [unread if unread and slot == 0 else lookup(variable) for slot, variable in enumerate(apply.inputs)]
        results = _lower_apply(apply, operands)
        known.update(zip(apply.outputs, results if isinstance(results, list) else [results], strict=True))
    return [lookup(output) for output in outputs]


def _pending(outputs: Sequence[Any], known: dict[Any, Any]) -> list[Apply]:
    def needs(variable: Any) -> Sequence[Any]:
        if variable in known or variable.owner is None:
            return ()
        return variable.owner.inputs[bool(_shape_only(variable.owner)) :]

    return list(dict.fromkeys(v.owner for v in walk_toposort(outputs, needs) if v.owner and v not in known))


def _shape_only(apply: Apply) -> Node | None:
    """A stand-in for a first input of which only the shape is read, if its type states that."""
    if isinstance(apply.op, Shape) or isinstance(getattr(apply.op, "scalar_op", None), ps.Second):
        shape = apply.inputs[0].type.shape
        return None if None in shape else full(shape[::-1], 0.0)
    return None


def lower_any(output: Any, known: dict[Any, Any], noise: Node | None = None) -> Node:
    """As `lower`, but a graph whose inner shapes vary is kept whole, for PyTensor to run."""
    try:
        return lower([output], known, noise)[0]
    except indexing.DynamicShapeError:
        leaves = [x for x in ancestors([output], list(known)) if x in known or x.owner is None]
        leaves = [x for x in leaves if not isinstance(x, Constant)]
        inputs = [leaf.type() for leaf in leaves]
        sealed = OpFromGraph(inputs, [clone_replace(output, dict(zip(leaves, inputs, strict=True)))])
        return one_at_a_time(sealed.make_node(*leaves), lower(leaves, known, noise))[0]


def _leaf(variable: Any) -> Any:
    if isinstance(variable, SharedVariable):
        return from_pytensor(variable, variable.get_value(borrow=True))
    if isinstance(variable, Constant):
        return from_pytensor(variable, variable.data)
    raise ValueError(f"`{variable}` is neither a model variable nor data")


def _lower_apply(apply: Apply, operands: list[Any]) -> Any:
    op = linalg.core_op(apply)
    if type(op).__module__.startswith("pytensor.sparse"):
        rule = linalg.sparse_dot if type(op).__name__ in ("Dot", "StructuredDot") else _generic
    else:
        rules = _STACKABLE if isinstance(apply.op, Blockwise) else _RULES
        own = (cls.__name__ for cls in type(op).__mro__ if cls.__module__.startswith(("pytensor.", "pymc.")))
        rule = next((rules[name] for name in own if name in rules), _generic)
        if rule is _generic and isinstance(apply.op, Blockwise):
            rule = _unstacked
    return rule(apply, *operands)


def _generic(apply: Apply, *operands: Any) -> list[Any]:
    return one_at_a_time(apply, operands)


def _unstacked(apply: Apply, *operands: Node) -> list[Any]:
    """A Blockwise whose stack has one member is its core Op."""
    depth = apply.op.batch_ndim(apply)
    if any(length != 1 for x in operands for length in x.shape[x.ndim - depth :]):
        return one_at_a_time(apply, operands)
    cores = [reshape(x, x.shape[: x.ndim - depth]) for x in operands]
    inputs = [v.type.clone(shape=v.type.shape[depth:])() for v in apply.inputs]
    outputs = lower(apply.op.core_op.make_node(*inputs).outputs, dict(zip(inputs, cores, strict=True)))
    return [reshape(x, x.shape + (1,) * depth) for x in outputs]


def _elemwise(apply: Apply, *operands: Node) -> Any:
    op = getattr(apply.op, "scalar_op", apply.op)
    if isinstance(op, ps.ScalarInnerGraphOp) or any(
        v.dtype.startswith("complex") for v in apply.inputs + apply.outputs
    ):
        return one_at_a_time(apply, operands)
    return ew.cast(stable_log(*operands) if isinstance(op, ps.Log) else ew.apply(op, *operands), apply.outputs[0].dtype)


def _axes(axis: Any, x: Node) -> list[int]:
    return list(range(x.ndim)) if axis is None or not x.ndim else [x.ndim - 1 - a % x.ndim for a in np.atleast_1d(axis)]


def _dropping(reducer: Callable[[Apply, Node, list[int]], Node]) -> Callable[[Apply, Node], Node]:
    def rule(apply: Apply, x: Node) -> Node:
        axes = _axes(apply.op.axis, x)
        shape = tuple(length for axis, length in enumerate(x.shape) if axis not in axes)
        return ew.cast(reshape(reducer(apply, x, axes), shape), apply.outputs[0].dtype)

    return rule


def _logical(ufunc: np.ufunc) -> Callable[[Apply, Node], Node]:
    return _dropping(lambda _, x, axes: reduce_axes("logical", ufunc.reduce, ew.cast(x, bool), axes, bool))


def _product(apply: Apply, x: Node) -> Node:
    axes = _axes(apply.op.axis, x)
    if x.size and math.prod(x.shape[axis] for axis in axes) <= SHORT_AXIS:
        return ew.cast(
            ew.multiply(*(gather([x], index) for index in slices_along(x.shape, axes))), apply.outputs[0].dtype
        )
    shape = tuple(length for axis, length in enumerate(x.shape) if axis not in axes)
    shifted = tuple(axis + 1 for axis in axes)
    return opaque(Call(apply, [x], x.size), lambda array: [array.prod(shifted)], [(shape, x.dtype)])[0]


def _cumulative(apply: Apply, x: Node) -> Any:
    if apply.op.axis is None and x.ndim > 1:
        return one_at_a_time(apply, [x])
    axis = _axes(apply.op.axis, x)[0]
    if apply.op.mode == "add":
        return cumulative_sum(ew.cast(x, apply.outputs[0].dtype), axis)
    return opaque(Call(apply, [x], x.size), lambda array: [array.cumprod(axis + 1)], [(x.shape, x.dtype)])


def _log_softmax(apply: Apply, x: Node) -> Node:
    return ew.subtract(x, log_sum_exp(x, _axes(apply.op.axis, x)))


def _check(failure: float, apply: Apply, x: Node, *conditions: Node) -> Node:
    valid = reduce(partial(ew.apply, ps.and_), (ew.cast(condition, bool) for condition in conditions))
    if valid.uniform == 0 and np.isnan(failure):
        raise ValueError(apply.op.msg)
    return ew.apply(ew.PARAMETER_CHECK, valid, x, failure) if x.dtype == float else x


def _inline(apply: Apply, *operands: Any) -> list[Any]:
    try:
        return lower(apply.op.inner_outputs, dict(zip(apply.op.inner_inputs, operands, strict=True)))
    except indexing.DynamicShapeError:
        return one_at_a_time(apply, operands)


def _if_else(apply: Apply, condition: Node, *branches: Node) -> list[Node]:
    pairs = zip(branches[: len(apply.outputs)], branches[len(apply.outputs) :], strict=True)
    if condition.is_constant:
        return [chosen if condition.uniform else otherwise for chosen, otherwise in pairs]
    return [ew.cast(ew.switch(condition, chosen, otherwise), chosen.dtype) for chosen, otherwise in pairs]


def _fixed_shape(apply: Apply, *operands: Any) -> list[Any]:
    if not all(x.is_constant for x in nodes_among(operands)):
        raise indexing.DynamicShapeError
    return one_at_a_time(apply, operands)


def _first(apply: Apply, x: Any, *_: Any) -> Any:
    return x


_STACKABLE: Mapping[str, Callable[..., Any]] = {
    "Dot": linalg.dot,
    "Cholesky": linalg.cholesky,
    "MatrixInverse": linalg.inverse,
    "SolveBase": linalg.solve,
    "Det": linalg.determinant,
    "SLogDet": linalg.determinant,
    "Convolve1d": linalg.convolve,
}
_RULES: Mapping[str, Callable[..., Any]] = {
    **_STACKABLE,
    **dict.fromkeys(("Elemwise", "ScalarOp"), _elemwise),
    **dict.fromkeys(("TypeCastingOp", "SpecifyShape", "ScalarFromTensor", "TensorFromScalar", "DeepCopyOp"), _first),
    **dict.fromkeys(("Subtensor", "AdvancedSubtensor", "Reshape", "Split", "ExtractDiag", "Repeat"), indexing.select),
    **dict.fromkeys(("JoinDims", "SplitDims"), indexing.select),
    **dict.fromkeys(("IncSubtensor", "AdvancedIncSubtensor"), indexing.update),
    **dict.fromkeys(("Nonzero", "ARange", "Unique"), _fixed_shape),
    "DimShuffle": indexing.dim_shuffle,
    "Alloc": indexing.alloc,
    "AllocEmpty": lambda apply, *lengths: indexing.alloc(apply, constant(np.zeros((), apply.op.dtype)), *lengths),
    "MakeVector": indexing.make_vector,
    "Join": indexing.join,
    "Shape": lambda _, x: constant(np.array(x.shape[::-1] if isinstance(x, Node) else x.shape, int)),
    "Shape_i": lambda apply, x: constant(x.shape[::-1][apply.op.i] if isinstance(x, Node) else x.shape[apply.op.i]),
    "Sum": _dropping(lambda _, x, axes: sum_axes(x, axes)),
    "All": _logical(np.logical_and),
    "Any": _logical(np.logical_or),
    "Max": _dropping(lambda _, x, axes: maximum(x, axes)),
    "Min": _dropping(lambda _, x, axes: ew.negate(maximum(ew.negate(x), axes))),
    "Prod": _product,
    "CumOp": _cumulative,
    "LogSumExp": _dropping(lambda _, x, axes: log_sum_exp(x, axes)),
    "LogSoftmax": _log_softmax,
    "Softmax": lambda apply, x: ew.exp(_log_softmax(apply, x)),
    "LogAddExp": lambda _, *terms: log_add_exp(*terms),
    "CheckParameterValue": partial(_check, -np.inf),
    "CheckAndRaise": partial(_check, np.nan),
    "IfElse": _if_else,
    "OpFromGraph": _inline,
    "Scan": partial(scan, lower),
    "RandomVariable": random_variable,
}
