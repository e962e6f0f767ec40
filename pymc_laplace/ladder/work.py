"""What the dear methods are likely to cost, in about nanoseconds, so that the cheaper one goes first."""

from pymc_laplace.contracts.target import DRAW_COST, Target
from pymc_laplace.density.latent import MOST_HYPERPARAMETERS
from pymc_laplace.tape import Budget

_EVALUATIONS, _CHAINS, _FORCE_COST, _STEP_OVERHEAD = 2_500, 32, 2, 1e5
"""A typical run on the models that reach the chains, whose forces cost less than a full gradient."""
_NODES_FOR_ONE, _NODES_GROWTH = 70, 2.0
"""The nodes that one hyperparameter takes, and the factor for each further one, on typical multilevel models."""
_SURROGATE_COST, _PAIR_COST = 5e5, 2e3
"""Fitting and sampling the interpolant: for each node, and for each pair of them."""
_EXACT_EVALUATIONS = 12_000
"""What a few parameters take by importance sampling, with the search for their modes."""
_NODE_COST, _PASSES_IN_A_NODE, _LATENT_COST = 3e5, 6, 1_000
"""Roughly a node of the nested method: its calls, the densities that it amounts to, and each latent value."""
_BETTER_MIXING, _FREE = 3, 1e4
"""Chains without a Gaussian block need so many times fewer steps; and a cost that their own calls would hide."""
_SETUP_PER_COST, _MOST_SETUP, _SETUP_PER_ROW = 30, 2e6, 5
"""Budgets of products for building an elimination, at 0.1 µs each: a quarter of its use, and 0.2 s beside the rows."""
_PRODUCT_COST = 2
"""The least that a product adds to its cost."""


def work_of_chains(target: Target) -> float:
    each = _FORCE_COST * target.cost + DRAW_COST * target.size
    return _EVALUATIONS * (_FORCE_COST * target.overhead + _STEP_OVERHEAD + _CHAINS * each)


def affordable_factor(joint: Target) -> float:
    """The cost of a latent block's factor up to which chains gain by it."""
    return _BETTER_MIXING * (joint.cost + DRAW_COST * joint.size) + _FREE


def affordable_marginal(joint: Target, outside: int) -> float:
    """The cost of an exact marginal up to which it is sooner than nodes too."""
    node = _NODE_COST + _PASSES_IN_A_NODE * joint.cost + _LATENT_COST * (joint.size - outside)
    return min(work_of_nodes(outside, node) / _EXACT_EVALUATIONS, affordable_factor(joint))


def budget_for(joint: Target, cost: float) -> Budget:
    """For an elimination that may have this cost."""
    return Budget(min(_SETUP_PER_COST * cost, _MOST_SETUP + _SETUP_PER_ROW * joint.cost), cost / _PRODUCT_COST)


def work_of_nodes(dimensions: int, cost: float) -> float:
    """Of interpolating a density whose evaluations each have this cost."""
    nodes = _NODES_FOR_ONE * _NODES_GROWTH ** (min(dimensions, MOST_HYPERPARAMETERS + 1) - 1)
    return nodes * (cost + _SURROGATE_COST + _PAIR_COST * nodes)
