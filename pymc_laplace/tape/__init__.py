"""PyTensor graphs as batched NumPy programs, which run at once and show their structure.

`lower/` turns a graph into the nodes of a few `primitives` with known shapes, folding everything that depends on data
alone. `derivatives/` and `structure/` read those nodes. The rest of the package imports only what this file names.

Two conventions hold throughout. Axes are stored in reverse, so that the long row axis of a (rows, categories)
array is contiguous. At run time every array has an extra leading batch axis, of length 1 where it is shared.
"""

from pymc_laplace.tape import primitives
from pymc_laplace.tape.derivatives.blocks import Block, consolidated
from pymc_laplace.tape.derivatives.gradient import NoDerivativeError, adjoints, gradient
from pymc_laplace.tape.derivatives.hessian import Entries, is_transparent, structured_entries
from pymc_laplace.tape.derivatives.rebuilding import for_gradient, substituted
from pymc_laplace.tape.derivatives.scales import prior_of, squared_multiplier
from pymc_laplace.tape.derivatives.stacking import stack, stacked
from pymc_laplace.tape.derivatives.tangents import Tangents, UnstructuredError
from pymc_laplace.tape.derivatives.walks import Walk, as_levels
from pymc_laplace.tape.elementwise import add, apply, is_check, multiply, switch
from pymc_laplace.tape.failures import OpError, abbreviated, watching
from pymc_laplace.tape.integration.elimination import GaussianIntegral
from pymc_laplace.tape.integration.table import Budget, TooDearError
from pymc_laplace.tape.integration.wide import WideIntegral
from pymc_laplace.tape.kernels import as_slice, side_by_side
from pymc_laplace.tape.lanes.loop import LANES
from pymc_laplace.tape.lanes.plan import Plan
from pymc_laplace.tape.lanes.program import LaneProgram, cost_of_plan
from pymc_laplace.tape.lower.audit import Translator, lower_any
from pymc_laplace.tape.lower.backends import Backend, in_float64, quickest
from pymc_laplace.tape.lower.opaque import InexpressibleError, flip, from_pytensor, is_generator
from pymc_laplace.tape.lower.raising import raised
from pymc_laplace.tape.lower.sealed import core_op, variables_of
from pymc_laplace.tape.moves import broadcast, element_ids, gather, reshape, scatter, whole
from pymc_laplace.tape.node import Node, ancestors, compact, constant, dependents, fixed_parts, placeholder
from pymc_laplace.tape.picking import Picker
from pymc_laplace.tape.program import Compiler, Program
from pymc_laplace.tape.ranges import bounds
from pymc_laplace.tape.reductions import cumulative_sum, is_log_sum_exp, log_sum_exp, matmul, sum_axes, total
from pymc_laplace.tape.remembering import Remembering, remembering
from pymc_laplace.tape.structure.constraints import constraints
from pymc_laplace.tape.structure.convexity import is_concave
from pymc_laplace.tape.structure.degree import degree_of, degrees
from pymc_laplace.tape.structure.dependence import Dependence, Reads, pieces
from pymc_laplace.tape.structure.repeats import without_repeats
from pymc_laplace.tape.structure.rows import MOST_PREDICTORS, NotRowwiseError, Rows, summands
from pymc_laplace.tape.structure.steps import steps_of
from pymc_laplace.tape.structure.subset import RowSlicer, elements_of
from pymc_laplace.tape.structure.support import limits
from pymc_laplace.tape.structure.zeros import split_by_zeros

__all__ = [
    "LANES",
    "MOST_PREDICTORS",
    "Backend",
    "Block",
    "Budget",
    "Compiler",
    "Dependence",
    "Entries",
    "GaussianIntegral",
    "InexpressibleError",
    "LaneProgram",
    "NoDerivativeError",
    "Node",
    "NotRowwiseError",
    "OpError",
    "Picker",
    "Plan",
    "Program",
    "Reads",
    "Remembering",
    "RowSlicer",
    "Rows",
    "Tangents",
    "TooDearError",
    "Translator",
    "UnstructuredError",
    "Walk",
    "WideIntegral",
    "abbreviated",
    "add",
    "adjoints",
    "ancestors",
    "apply",
    "as_levels",
    "as_slice",
    "bounds",
    "broadcast",
    "compact",
    "consolidated",
    "constant",
    "constraints",
    "core_op",
    "cost_of_plan",
    "cumulative_sum",
    "degree_of",
    "degrees",
    "dependents",
    "element_ids",
    "elements_of",
    "fixed_parts",
    "flip",
    "for_gradient",
    "from_pytensor",
    "gather",
    "gradient",
    "in_float64",
    "is_check",
    "is_concave",
    "is_generator",
    "is_log_sum_exp",
    "is_transparent",
    "limits",
    "log_sum_exp",
    "lower_any",
    "matmul",
    "multiply",
    "pieces",
    "placeholder",
    "primitives",
    "prior_of",
    "quickest",
    "raised",
    "remembering",
    "reshape",
    "scatter",
    "side_by_side",
    "split_by_zeros",
    "squared_multiplier",
    "stack",
    "stacked",
    "steps_of",
    "structured_entries",
    "substituted",
    "sum_axes",
    "summands",
    "switch",
    "total",
    "variables_of",
    "watching",
    "whole",
    "without_repeats",
]
