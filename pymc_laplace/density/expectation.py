"""An observed variable's expected value, as a graph of its parameters.

PyMC knows the means of plain distributions. Truncation, censoring, hurdles and mixtures of those all reduce to one
question about a plain distribution: what mass lies in an interval, and what is the mean there?
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.moments.means import mean
from pymc.exceptions import UndefinedMomentException
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Clip
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import SpecifyShape

from pymc_laplace.density.partial_means import Bound, Part, plain_part

_MIXTURE = pm.Mixture.rv_type.__base__
"""The base class also covers hurdles."""


def expected_value(variable: Any) -> Any:
    """For a Categorical, the probability of each category. Raises NotImplementedError where there is no way to it.

    The stated size is usually that of the old observations, so the parameters alone decide the shape.
    """
    op, inputs = variable.owner.op, variable.owner.inputs
    if isinstance(op, DimShuffle | SpecifyShape):
        return _laid_out(op, pt.atleast_Nd(expected_value(inputs[0]), n=inputs[0].ndim), inputs[0].ndim)
    if isinstance(getattr(op, "scalar_op", None), Clip):  # how `pymc.dims` censors; an open side is the variable itself
        base, *limits = inputs
        return _censored_mean(base, *(pt.constant(np.inf) if limit is base else limit for limit in limits))
    _require_distribution(variable)
    if isinstance(op, pm.Categorical.rv_type):
        return inputs[-1]
    if isinstance(op, _MIXTURE):
        weights, components = inputs[1], inputs[2:]
        return _mixed(weights, [expected_value(component) for component in components], op.ndim_supp)
    if isinstance(op, pm.Censored.rv_type):
        return _censored_mean(*inputs)
    try:
        return _known_mean(_without_size(variable))
    except UndefinedMomentException as error:
        raise NotImplementedError from error
    except NotImplementedError:
        return _part(variable, None, None).mean


def _known_mean(rv: Any) -> Any:
    """A few of PyMC's means are their location, filled out to the shape of a draw. The location alone will do."""
    expected = mean(rv)
    return rv.owner.op.dist_params(rv.owner)[0] if rv in ancestors([expected]) else expected


def _require_distribution(variable: Any) -> None:
    """A CustomDist does not tell where its mass lies, nor whether its functions broadcast."""
    op = variable.owner.op if variable.owner else None
    if not isinstance(op, RandomVariable | SymbolicRandomVariable) or isinstance(op, CustomDistRV):
        raise NotImplementedError


def _laid_out(op: Any, expected: Any, ndim: int) -> Any:
    """Only a transposition matters, and it leaves a Categorical's extra axis last."""
    if not isinstance(op, DimShuffle):
        return expected
    return expected.dimshuffle([*op.new_order, *range(ndim, expected.ndim)])


def _mixed(weights: Any, values: list[Any], ndim_supp: int = 0) -> Any:
    """The weighted sum over components. A single one holds them all, along its last batch axis."""
    if len(values) == 1:
        return pt.sum(pt.shape_padright(weights, ndim_supp) * values[0], axis=-1 - ndim_supp)
    return pt.add(*(pt.shape_padright(weights[..., k], ndim_supp) * value for k, value in enumerate(values)))


def _censored_mean(base: Any, lower: Any, upper: Any) -> Any:
    low, high = _bound(lower), _bound(upper)
    parts = [_part(base, low, high)]
    if low is not None:
        parts.append(Part(_part(base, None, low).log_mass, low))
    if high is not None:
        parts.append(Part(_part(base, high, None).log_mass, high))
    return pt.add(*(part.moment() for part in parts))


def _part(rv: Any, low: Bound, high: Bound) -> Part:
    """The part of a distribution above `low`, up to and including `high`."""
    _require_distribution(rv)
    op, inputs = rv.owner.op, rv.owner.inputs
    if op.ndim_supp:
        raise NotImplementedError
    if isinstance(op, _MIXTURE):
        weights, components = inputs[1], inputs[2:]
        if len(components) == 1:
            low, high = (None if bound is None else pt.shape_padright(bound) for bound in (low, high))
        parts = [_part(component, low, high) for component in components]
        mass = _mixed(weights, [pt.exp(part.log_mass) for part in parts])
        return Part(pt.log(mass), _mixed(weights, [part.moment() for part in parts]) / mass)
    if isinstance(op, pm.Truncated.rv_type):
        *base_inputs, lower, upper = inputs
        return _truncated_part(op.base_rv_op.make_node(*base_inputs).default_output(), lower, upper, low, high)
    if isinstance(op, pm.TruncatedNormal.rv_type):
        mu, sigma, lower, upper = op.dist_params(rv.owner)
        return _truncated_part(pm.Normal.dist(mu, sigma), lower, upper, low, high)
    return plain_part(_without_size(rv), low, high)


def _truncated_part(base: Any, lower: Any, upper: Any, low: Bound, high: Bound) -> Part:
    first, last = _bound(lower), _bound(upper)
    if first is not None and base.dtype.startswith("int"):
        first = pt.ceil(first) - 1  # the lower bound itself is kept
    whole = _part(base, first, last)
    part = _part(base, _tighter(pt.maximum, first, low), _tighter(pt.minimum, last, high))
    return Part(part.log_mass - whole.log_mass, part.mean)


def _tighter(choose: Any, one: Bound, other: Bound) -> Bound:
    return other if one is None else one if other is None else choose(one, other)


def _bound(limit: Any) -> Bound:
    """None for a limit that is infinite whatever the data."""
    while limit.owner and isinstance(limit.owner.op, DimShuffle) and all(limit.type.broadcastable):
        limit = limit.owner.inputs[0]
    return None if isinstance(limit, pt.TensorConstant) and np.isinf(limit.data).all() else limit.astype("float64")


def _without_size(rv: Any) -> Any:
    op, node = rv.owner.op, rv.owner
    if isinstance(op, RandomVariable):
        return op(*op.dist_params(node), size=None, rng=node.inputs[0], return_next_rng=True)[1]
    if op.extended_signature is None or "[size]" not in op.extended_signature:
        raise NotImplementedError
    return op.rebuild_rv(*op.dist_params(node), size=None)
