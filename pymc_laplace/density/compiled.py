"""The log density and its gradient on one of PyTensor's compiled back ends."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad

from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.density import Density, impossible_if_nan
from pymc_laplace.support.arrays import Array


def compile_density(bound: BoundModel, compile_kwargs: Mapping[str, Any]) -> tuple[Any, Any]:
    """Functions of the flat vector for the log density, and for that with its gradient."""
    flat = pt.dvector("flat")
    total = rewrite_pregrad(bound.logp_graph(flat))
    with bound.model:  # PyMC reads `check_bounds` from the enclosing model
        return (
            pm.compile([flat], [total], **compile_kwargs),
            pm.compile([flat], [total, pt.grad(total, flat)], **compile_kwargs),
        )


class CompiledDensity(Density):
    """The Hessian still comes from the graph's structure, as do points where the compiled code gives no number."""

    def __init__(self, density: Density, functions: tuple[Any, Any]) -> None:
        vars(self).update(vars(density))
        self._compiled_logp, self._compiled_gradient = functions

    def logp(self, points: Array) -> Array:
        return impossible_if_nan(np.array([self._compiled_logp(point)[0] for point in points], float))

    def logp_grad(self, points: Array) -> tuple[Array, Array]:
        logp, slopes = (np.array(part, float) for part in zip(*map(self._compiled_gradient, points), strict=True))
        if (invalid := ~np.isfinite(logp + slopes.sum(axis=1))).any():
            logp[invalid], slopes[invalid] = super().logp_grad(points[invalid])
        return logp, slopes


def density_on(compile_kwargs: Mapping[str, Any], bound: BoundModel) -> Density:
    return CompiledDensity(bound.density, compile_density(bound, compile_kwargs)) if compile_kwargs else bound.density
