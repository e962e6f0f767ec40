"""From a PyTensor graph to tape nodes. A rule takes an Op only where it means what PyTensor means."""

from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pymc.ode import DifferentialEquation
from pytensor import ifelse
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import DeepCopyOp, TypeCastingOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors as graph_ancestors
from pytensor.graph.traversal import walk_toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.tensor import basic, extra_ops, math, special, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.linalg.decomposition.cholesky import Cholesky
from pytensor.tensor.linalg.inverse import MatrixInverse
from pytensor.tensor.linalg.solvers.general import Solve
from pytensor.tensor.linalg.solvers.psd import CholeskySolve
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular
from pytensor.tensor.linalg.summary import Det
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.signal.conv import Convolve1d
from scipy import sparse

from pymc_laplace.errors import LaplaceError
from pymc_laplace.tape import elementwise as ew
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.lower import elementwise as scalars
from pymc_laplace.tape.lower import indexing, linalg, reductions
from pymc_laplace.tape.lower.ode import differential_equation
from pymc_laplace.tape.lower.opaque import InexpressibleError, from_pytensor, is_generator, nodes_among, one_at_a_time
from pymc_laplace.tape.lower.random import random_variable
from pymc_laplace.tape.lower.scan import scan
from pymc_laplace.tape.lower.sealed import Sealed, core_op
from pymc_laplace.tape.moves import reshape
from pymc_laplace.tape.node import Node, ancestors, constant, full

_IF_ELSE = type(ifelse(pt.bscalar(), pt.dscalar(), pt.dscalar()).owner.op)
"""The Op's class, whose module differs between the supported releases of PyTensor."""
type Known = MutableMapping[Any, Any]
"""The node, or the plain object, that stands for each PyTensor variable."""
type Rule = Callable[..., Any]

_FOREIGN_DTYPES = frozenset({"float16", "complex64", "complex128"})


def lower(outputs: Sequence[Any], known: Known, noise: Node | None = None) -> list[Any]:
    """Nodes for `outputs`. `known` gains what is lowered.

    Shared variables are read now. Random variables draw from `noise`, an input that holds one generator for
    each member of the batch.
    """

    def lookup(variable: Any) -> Any:
        if variable not in known:
            known[variable] = noise if is_generator(variable) else _leaf(variable)
        return known[variable]

    for apply in _pending(outputs, known):
        if type(apply.op) is _IF_ELSE:
            results = _if_else(apply, lookup(apply.inputs[0]), known, noise)
        else:
            unread = _shape_only(apply)
            operands = [unread if unread and slot == 0 else lookup(x) for slot, x in enumerate(apply.inputs)]
            results = _lower_apply(apply, operands)
        known.update(zip(apply.outputs, results if isinstance(results, list) else [results], strict=True))
    return [lookup(output) for output in outputs]


def lower_or_seal(output: Any, known: Known, noise: Node | None = None) -> Node:
    """As `lower`, but a graph that the tape cannot express is left whole to PyTensor."""
    try:
        return lower([output], known, noise)[0]
    except InexpressibleError:
        return seal([output], known, noise)[0]


def seal(
    outputs: Sequence[Any], known: Known, noise: Node | None = None, built: dict[Any, Sealed] | None = None
) -> list[Node]:
    """Nodes through which PyTensor evaluates `outputs` from the inputs, the data and the tape's own random draws.

    `built` keeps PyTensor's functions, which hold for any data, from one call to the next.
    """
    draws = {x for x in graph_ancestors(outputs) if x.owner and _is_draw(x.owner)}
    roots = [x for x in graph_ancestors(outputs, draws) if x in draws or not (x.owner or isinstance(x, Constant))]
    operands, built = lower(roots, known, noise), {} if built is None else built
    if tuple(outputs) not in built:
        inputs = list(map(_input_for, roots, operands))
        replacements = dict(zip(roots, inputs, strict=True))
        built[tuple(outputs)] = Sealed(inputs, clone_replace(list(outputs), replacements, rebuild_strict=False))
    op = built[tuple(outputs)]
    return one_at_a_time(op.make_node(*op.inputs), operands)


def _input_for(variable: Any, operand: Any) -> Any:
    """New data may be fractional where the model's were integers."""
    is_widened = isinstance(operand, Node) and operand.dtype == float and "float" not in variable.type.dtype
    return (variable.type.clone(dtype="float64") if is_widened else variable.type)()


def _pending(outputs: Sequence[Any], known: Known) -> list[Apply]:
    def needs(variable: Any) -> Sequence[Any]:
        apply = variable.owner
        if variable in known or apply is None:
            return ()
        return apply.inputs[:1] if type(apply.op) is _IF_ELSE else apply.inputs[bool(_shape_only(apply)) :]

    return list(dict.fromkeys(v.owner for v in walk_toposort(outputs, needs) if v.owner and v not in known))


def _shape_only(apply: Apply) -> Node | None:
    """A stand-in for a first input of which only the shape is read, if its type states that."""
    if type(scalars.scalar_op(apply)) in (Shape, ps.Second):
        shape = getattr(apply.inputs[0].type, "shape", ())
        return None if None in shape else full(shape[::-1], 0.0)
    return None


def _leaf(variable: Any) -> Any:
    if isinstance(variable, SharedVariable):
        return from_pytensor(variable, variable.get_value(borrow=True))
    if isinstance(variable, Constant):
        return from_pytensor(variable, variable.data)
    raise ValueError(f"`{variable}` is neither a model variable nor data")


def _lower_apply(apply: Apply, operands: list[Any]) -> Any:
    try:
        return _rule_for(apply, operands)(apply, *operands)
    except InexpressibleError:
        if not _is_draw(apply):
            raise
        return one_at_a_time(apply, operands)


def _is_draw(apply: Apply) -> bool:
    """Whether it draws an array of fixed shape. A rejection sampler's own loop has no fixed length."""
    return any(map(is_generator, apply.inputs)) and not (isinstance(apply.op, Scan) and apply.op.info.as_while)


def _rule_for(apply: Apply, operands: list[Any]) -> Rule:
    op = core_op(apply) if type(apply.op) is Blockwise else apply.op
    if any(getattr(x.type, "dtype", None) in _FOREIGN_DTYPES for x in apply.inputs + apply.outputs):
        return _generic
    if any(map(sparse.issparse, operands)):
        return _rule_for_sparse(apply, operands)
    if rule := _rule_among(_MATRIX_RULES, type(op)):
        return rule if apply.outputs[0].dtype.startswith("float") and all(x.size for x in operands) else _generic
    return _unstacked if op is not apply.op else _rule_among(_RULES, type(op)) or _generic


def _rule_among(rules: Mapping[type, Rule], cls: Any) -> Rule | None:
    """A subclass shares the rule of its base only if it evaluates as the base does."""
    for base in cls.__mro__:
        if base in rules:
            return rules[base] if cls.perform is base.perform and cls.make_thunk is base.make_thunk else None
    return None


def _rule_for_sparse(apply: Apply, operands: list[Any]) -> Rule:
    from pytensor.sparse.math import Dot, StructuredDot  # slow to import, but loaded by any model that gets here

    dense = nodes_among(operands)
    if type(apply.op) in (Dot, StructuredDot) and dense and dense[0].size and "float" in apply.outputs[0].dtype:
        return linalg.sparse_dot
    return _rule_among({OpFromGraph: _inline, Scan: _RULES[Scan]}, type(apply.op)) or _generic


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


def _inline(apply: Apply, *operands: Any) -> list[Any]:
    return lower(apply.op.inner_outputs, dict(zip(apply.op.inner_inputs, operands, strict=True)))


def _if_else(apply: Apply, condition: Node, known: Known, noise: Node | None) -> list[Node]:
    """The tape computes both branches, so they must have one shape, and nothing in them may raise."""
    count = len(apply.outputs)
    if condition.is_constant:
        return lower(apply.inputs[1 : 1 + count] if condition.uniform else apply.inputs[1 + count :], known, noise)
    try:
        branches = lower(apply.inputs[1:], ChainMap({}, known), noise)
    except (ValueError, IndexError, LaplaceError) as error:
        raise InexpressibleError from error
    if not all(isinstance(x, Node) and x.dtype == float for x in branches):
        raise InexpressibleError
    pairs = list(zip(branches[:count], branches[count:], strict=True))
    if any(a.shape != b.shape for a, b in pairs) or any(
        x.primitive in (prim.OPAQUE, prim.RANDOM) for x in ancestors(branches)
    ):
        raise InexpressibleError
    return [ew.switch(condition, chosen, otherwise) for chosen, otherwise in pairs]


def _fixed_shape(apply: Apply, *operands: Any) -> list[Any]:
    """An Op whose operands' values set the shape of its result."""
    if not all(x.is_constant for x in nodes_among(operands)):
        raise InexpressibleError
    return one_at_a_time(apply, operands)


def _first(apply: Apply, x: Any, *_: Any) -> Any:
    return x


_MATRIX_RULES: Mapping[type, Rule] = {
    math.Dot: linalg.dot,
    Cholesky: linalg.cholesky,
    MatrixInverse: linalg.inverse,
    Solve: linalg.solve,
    SolveTriangular: linalg.solve_triangular,
    CholeskySolve: linalg.cholesky_solve,
    Det: linalg.determinant,
    Convolve1d: linalg.convolve,
}
"""For floats, and for stacks as well as single matrices."""
_RULES: Mapping[type, Rule] = {
    **dict.fromkeys((Elemwise, *scalars.SCALAR_OPS), scalars.elementwise),
    **dict.fromkeys((CheckAndRaise, CheckParameterValue), scalars.check),
    **dict.fromkeys((TypeCastingOp, DeepCopyOp, SpecifyShape, basic.ScalarFromTensor, basic.TensorFromScalar), _first),
    **dict.fromkeys((subtensor.Subtensor, subtensor.AdvancedSubtensor, basic.ExtractDiag), indexing.select),
    **dict.fromkeys((Reshape, JoinDims, SplitDims, basic.Split, extra_ops.Repeat), indexing.select),
    **dict.fromkeys((subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor), indexing.update),
    **dict.fromkeys((basic.Nonzero, basic.ARange, basic.Eye, extra_ops.Unique, extra_ops.Bartlett), _fixed_shape),
    DimShuffle: indexing.dim_shuffle,
    basic.Alloc: indexing.alloc,
    basic.AllocEmpty: lambda apply, *lengths: indexing.alloc(apply, constant(np.zeros((), apply.op.dtype)), *lengths),
    basic.MakeVector: indexing.make_vector,
    basic.Join: indexing.join,
    Shape: lambda _, x: constant(np.array(x.shape[::-1], int)),
    Shape_i: lambda apply, x: constant(x.shape[::-1][apply.op.i]),
    math.Sum: reductions.total,
    math.All: reductions.every,
    math.Any: reductions.some,
    math.Max: reductions.largest,
    math.Min: reductions.smallest,
    math.Prod: reductions.product,
    extra_ops.CumOp: reductions.cumulative,
    special.LogSumExp: reductions.log_total_exp,
    special.LogSoftmax: reductions.log_softmax,
    special.Softmax: reductions.softmax,
    special.LogAddExp: reductions.log_add_exp,
    OpFromGraph: _inline,
    Scan: partial(scan, lower),
    DifferentialEquation: differential_equation,
    RandomVariable: random_variable,
}
