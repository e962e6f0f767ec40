"""The core of the tape: the Ops whose rules the differential test covers in every property and dtype.

Where a graph stays inside the core and rounding does it no harm, its tape has the value that the graph has in exact
arithmetic. PyTensor's rewrites keep that value, so PyTensor need not be asked.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import pytensor.scalar as ps
from pymc.logprob.utils import CheckParameterValue
from pytensor.assumptions.specify import SpecifyAssumptions
from pytensor.compile.ops import DeepCopyOp, ViewOp
from pytensor.graph.basic import Apply
from pytensor.raise_op import Assert, CheckAndRaise
from pytensor.tensor import basic, extra_ops, math, special, subtensor
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.linalg.decomposition.cholesky import Cholesky
from pytensor.tensor.linalg.inverse import MatrixInverse
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape

from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.lower.elementwise import SCALAR_OPS, scalar_op
from pymc_laplace.tape.lower.graph import Known
from pymc_laplace.tape.lower.opaque import nodes_among
from pymc_laplace.tape.lower.sealed import core_op
from pymc_laplace.tape.node import Node, ancestors

CORE_OPS = frozenset(
    {
        *(Elemwise, *SCALAR_OPS, special.XLogY, special.XLog1PY, CheckParameterValue, CheckAndRaise, Assert),
        *(ViewOp, DeepCopyOp, SpecifyShape, SpecifyAssumptions, basic.ScalarFromTensor, basic.TensorFromScalar),
        *(DimShuffle, Reshape, JoinDims, SplitDims, Shape, Shape_i, basic.Alloc, basic.MakeVector, basic.Join),
        *(subtensor.Subtensor, subtensor.AdvancedSubtensor, subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor),
        *(basic.Split, basic.ExtractDiag, basic.AllocDiag, extra_ops.Repeat),
        *(math.Sum, math.Prod, math.All, math.Any, math.Max, math.Min, extra_ops.CumOp),
        *(special.Softmax, special.LogSoftmax, special.LogSumExp, special.LogAddExp),
        *(math.Dot, Cholesky, SolveTriangular),
    }
)
_CORE_CALLS = (Cholesky, MatrixInverse)
"""The opaque nodes that the rules of the core make for a correlated prior."""
_FOLDED_BY_PROOF = (ps.LogicalComparison, ps.FixedLogicalComparison, ps.Mul, ps.TrueDiv)


@dataclass(frozen=True)
class Assumption:
    """A result that the tape took from exact arithmetic, such as exp(x) > 0 or 0 · x = 0. Floats may differ."""

    op: Any
    operands: Sequence[Node]
    result: Node

    def holds(self, arrays: Sequence[Array]) -> bool:
        kernel = prim.function_of(self.op)
        return bool(((reduce(kernel, arrays) if len(arrays) > 1 else kernel(*arrays)) == self.result.data).all())


def assumptions(graph: Any, known: Known) -> list[Assumption] | None:
    """What the tape of a lowered graph rests on, if the graph is inside the core. Otherwise None."""
    if graph not in known or any(map(_is_foreign_call, ancestors([known[graph]]))):
        return None
    found = []
    for apply in _varying(graph, known):
        op, result = scalar_op(apply), known[apply.outputs[0]]
        if type(core_op(apply)) not in CORE_OPS or (isinstance(core_op(apply), math.Dot) and result.uniform == 0):
            return None
        if isinstance(op, _FOLDED_BY_PROOF) and result.is_constant and (result.dtype == float or op.nin > 0):
            found.append(Assumption(op, [known[variable] for variable in apply.inputs], result))
    return found


def _is_foreign_call(node: Node) -> bool:
    return node.primitive is prim.OPAQUE and not (node.data.reach or type(core_op(node.data.apply)) in _CORE_CALLS)


def _varying(graph: Any, known: Known) -> Iterator[Apply]:
    """The lowered steps of a graph that have an operand which is not constant."""
    pending, seen = [graph], set()
    while pending:
        apply = pending.pop().owner
        if apply is None or apply in seen or type(apply.op) in (Shape, Shape_i):
            continue
        seen.add(apply)
        lowered = [variable for variable in apply.inputs if variable in known]
        pending += lowered
        if not all(node.is_constant for node in nodes_among([known[variable] for variable in lowered])):
            yield apply
