"""How far each prior, as PyMC writes it, is from integrating to 1."""

import itertools
import math
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.custom import CustomDistRV
from pymc.distributions.multivariate import _LKJCholeskyCovRV
from pymc.distributions.transforms import Ordered, _default_transform
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable
from scipy import special

from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.space import Variable
from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import Program

_BATCHES, _BATCH = 12, 4_000


def log_mass(bound: BoundModel, variable: Variable) -> float | None:
    """ln ∫ of the variable's own term, or None where only integration can tell."""
    steps = _transforms(variable)
    extra = [step for step in steps if not _is_default(variable.rv, step)]
    if not extra:
        return _dropped_constant(bound, variable)
    if len(extra) == 1 and extra[0] is steps[-1] and _is_plain_order(extra[0]) and _is_exchangeable(variable.rv):
        return -math.lgamma(variable.shape[-1] + 1) * math.prod(variable.shape[:-1])
    return None


def _is_default(rv: Any, transform: Any) -> bool:
    if hasattr(rv.type, "dims"):
        return "Ordered" not in type(transform).__name__
    default = _default_transform(rv.owner.op, rv)
    return type(default) is type(transform) and _bounds_code(default) is _bounds_code(transform)


def _bounds_code(transform: Any) -> Any:
    return getattr(getattr(transform, "args_fn", None), "__code__", None)


def _is_plain_order(transform: Any) -> bool:
    return isinstance(transform, Ordered) and not transform.positive


def _is_exchangeable(rv: Any) -> bool:
    op = rv.owner.op
    if not _is_elementwise(op):
        return False
    return all(parameter.ndim == 0 or parameter.type.broadcastable[-1] for parameter in op.dist_params(rv.owner))


def _dropped_constant(bound: BoundModel, variable: Variable) -> float | None:
    node = variable.rv.owner
    if isinstance(node.op, pm.CAR.rv_type):
        neighbours = bound.lower(_dense(node.inputs[3]).sum(axis=-1), variable.name).value.ravel()
        return variable.size / len(neighbours) * 0.5 * float(np.log(2 * np.pi / neighbours).sum())
    if isinstance(node.op, _LKJCholeskyCovRV):
        n, eta, sd = node.inputs[-3:]
        is_positive = getattr(_default_transform(sd.owner.op, sd), "name", "") == "log"
        return _lkj_excess(bound, variable, n, eta) if is_positive else None
    if isinstance(node.op, pm.LKJCorr.rv_type) or is_written_by_hand(variable):
        return None
    return 0.0


def is_written_by_hand(variable: Variable) -> bool:
    return isinstance(variable.rv.owner.op, CustomDistRV)


def ordered_mass(bound: BoundModel, variable: Variable, rng: np.random.Generator) -> Array | None:
    """Independent estimates of the chance that independent values are in order; None for any other prior.

    Each counts the increasing paths through a sample of every value, so tiny chances are no harder than large ones.
    """
    steps, op = _transforms(variable), variable.rv.owner.op
    if not (steps and _is_plain_order(steps[-1]) and _is_elementwise(op) and len(variable.shape) == 1):
        return None
    if set(ancestors(variable.rv.owner.inputs)) & set(bound.graphs.free) or not all(
        _is_default(variable.rv, s) for s in steps[:-1]
    ):
        return None
    draws = Program([bound.noise], [bound.lower(variable.rv, variable.name)])(np.full(_BATCHES * _BATCH, rng))[0]
    estimates = []
    for batch in np.sort(draws.T.reshape(variable.size, _BATCHES, _BATCH).swapaxes(0, 1)):
        chance = np.ones(_BATCH)
        for lower, upper in itertools.pairwise(batch):
            chance = np.append(0, np.cumsum(chance) / _BATCH)[np.searchsorted(lower, upper)]
        estimates.append(chance.mean())
    return np.array(estimates)


def _transforms(variable: Variable) -> list[Any]:
    return getattr(variable.transform, "transform_list", [variable.transform] if variable.transform else [])


def _is_elementwise(op: Any) -> bool:
    return isinstance(op, RandomVariable) and op.ndim_supp == 0 and not isinstance(op, CustomDistRV)


def _dense(matrix: Any) -> Any:
    return matrix.toarray() if hasattr(matrix.type, "format") else matrix


def _lkj_excess(bound: BoundModel, variable: Variable, n: Any, eta: Any) -> float:
    """PyMC's constant, read off the density of the identity, less the true one (Lewandowski et al. 2009, eq. 16)."""
    if set(ancestors([eta])) & set(bound.graphs.free):
        return 0.0  # releases that allow a random eta have the right constant
    size, shape = int(bound.lower(n, variable.name).value), float(bound.lower(eta, variable.name).value)
    used = bound.lower(pm.logp(pm.LKJCorr.dist(n=size, eta=shape), np.eye(size)), variable.name).value
    k = np.arange(1, size)
    beta = shape + (size - k - 1) / 2
    log_volume = ((2 * shape - 2 + size - k) * (size - k) * np.log(2) + (size - k) * special.betaln(beta, beta)).sum()
    return float(used + log_volume)
