"""Lowering of random variables, which draw for a whole batch at once."""

from collections.abc import Callable

import numpy as np
from pymc.distributions.continuous import BetaClippedRV, TruncatedNormalRV
from pymc.distributions.custom import CustomDistRV
from pytensor.graph.basic import Apply
from pytensor.tensor.random import basic
from scipy import special

from pymc_laplace.support.arrays import Array, Shape
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.lower.opaque import flip, one_at_a_time
from pymc_laplace.tape.node import Node, operation
from pymc_laplace.tape.program import examples


def _truncated_normal(rng: np.random.Generator, mu: Array, sigma: Array, low: Array, high: Array, size: Shape) -> Array:
    """By the inverse distribution function, in logarithms and on the side of the mean where it is precise."""
    sign = np.where(low > mu, -1, 1)
    ends = (special.log_ndtr(sign * (end - mu) / sigma) for end in (low, high))
    share = rng.random(size)
    return mu + sign * sigma * special.ndtri_exp(
        np.logaddexp(np.log1p(-share) + next(ends), np.log(share) + next(ends))
    )


# The Ops of these common priors draw through scipy.stats, whose import takes longer than a small fit.
_NUMPY_SAMPLERS: dict[type, Callable[..., Array]] = {
    basic.BernoulliRV: lambda rng, p, size: rng.binomial(1, p, size),
    BetaClippedRV: lambda rng, a, b, size: rng.beta(a, b, size),
    basic.CauchyRV: lambda rng, loc, scale, size: loc + scale * rng.standard_cauchy(size),
    basic.GumbelRV: lambda rng, loc, scale, size: rng.gumbel(loc, scale, size),
    basic.HalfCauchyRV: lambda rng, loc, scale, size: loc + scale * np.abs(rng.standard_cauchy(size)),
    basic.HalfNormalRV: lambda rng, loc, scale, size: loc + scale * np.abs(rng.standard_normal(size)),
    basic.InvGammaRV: lambda rng, shape, scale, size: scale / rng.gamma(shape, size=size),
    basic.ParetoRV: lambda rng, shape, scale, size: scale * (1 + rng.pareto(shape, size)),
    TruncatedNormalRV: _truncated_normal,
    basic.StudentTRV: lambda rng, nu, loc, scale, size: loc + scale * rng.standard_t(nu, size),
}


def random_variable(apply: Apply, noise: Node, size: Node | None, *parameters: Node) -> list[Node]:
    op = apply.op
    is_vectorised = type(op).__module__.startswith(("pytensor.", "pymc.")) and not isinstance(op, CustomDistRV)
    if not is_vectorised or (size is not None and not size.is_constant):
        return one_at_a_time(apply, [noise, size, *parameters])
    stacks = [x.shape[ndim:][::-1] for x, ndim in zip(parameters, op.ndims_params, strict=True)]
    stack = np.broadcast_shapes(*stacks) if size is None else tuple(map(int, size.value))
    sampler = _NUMPY_SAMPLERS.get(type(op), op.rng_fn)
    dtypes = [variable.dtype for variable in apply.inputs[2:]]

    def kernel(generators: Array, *arrays: Array) -> Array:
        values = [flip(array).astype(dtype, copy=False) for array, dtype in zip(arrays, dtypes, strict=True)]
        return flip(np.asarray(sampler(generators[0], *values, (len(generators), *stack))))

    shape = kernel(*(value[None] for value in examples([noise, *parameters]))).shape[1:]
    dtype = float if op.dtype.startswith("float") else op.dtype
    return [noise, operation(prim.RANDOM, (noise, *parameters), shape, dtype, kernel, key=object())]
