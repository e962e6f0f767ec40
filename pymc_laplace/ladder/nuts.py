"""The last resort: `pm.sample` on the model's density, after a linear map that whitens an approximate fit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm

from pymc_laplace.checks.convergence import convergence
from pymc_laplace.contracts.fit import Estimate, Fit
from pymc_laplace.contracts.target import Integrand
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.support.arrays import Array
from pymc_laplace.support.interrupts import sample_to_the_end

_MOST_DIRECTIONS, _WORTH_MAPPING = 40, 3.0
"""A budget, since each adds to every gradient's cost; and the factor on a variance that is worth one."""
_DRAWS_PER_DIMENSION = 8
"""With so many, noise moves a principal sd by at most about 1/√8, so the narrow axes show too."""
_LEAST_SD = 1e-6
"""It keeps the map invertible."""


@dataclass(frozen=True)
class Whitening:
    """x = origin + scale (u + Σ stretch · direction directionᵀ u): a diagonal map with a few strong correlations."""

    origin: Array
    scale: Array
    directions: Array
    stretch: Array

    @classmethod
    def for_density(cls, density: Integrand, start: Array, draws: Array | None) -> "Whitening":
        """Without usable draws it only shifts to `start`."""
        if draws is not None and (scale := draws.std(axis=0)).all():
            origin = np.median(draws, axis=0)
            if np.isfinite(density.logp(origin[None])[0] + scale.sum()):
                return cls(origin, scale, *_strong_directions((draws - draws.mean(axis=0)) / scale))
        return cls(start, np.ones(len(start)), np.zeros((0, len(start))), np.zeros(0))

    def apply(self, white: Any) -> Any:
        if len(self.stretch):
            white = white + white @ self.directions.T @ (self.stretch[:, None] * self.directions)
        return self.origin + self.scale * white


def _strong_directions(standard: Array) -> tuple[Array, Array]:
    """The principal axes of standardised draws whose sds differ from 1 by more than noise, and those sds less 1."""
    count, size = standard.shape
    is_resolved = count >= _DRAWS_PER_DIMENSION * size
    if is_resolved:
        _, sds, directions = np.linalg.svd(standard, full_matrices=False)
    else:  # only the widest axes stand out, and a sketch finds those
        basis = np.linalg.qr(standard.T @ (standard @ standard[:_MOST_DIRECTIONS].T))[0]
        _, sds, rotation = np.linalg.svd(standard @ basis, full_matrices=False)
        directions = rotation @ basis.T
    sds = np.maximum(sds / np.sqrt(count), _LEAST_SD)
    noise = 1 + np.sqrt(size / count)
    excess = np.maximum(sds / noise, is_resolved / (sds * noise))
    chosen = np.argsort(-excess)[: min(_MOST_DIRECTIONS, np.count_nonzero(excess**2 > _WORTH_MAPPING))]
    return directions[chosen], sds[chosen] - 1


def nuts_fit(bound: BoundModel, whitening: Whitening, sampler_arguments: Mapping[str, Any]) -> Fit:
    with pm.Model(model=None) as model:
        pm.Potential(
            "logp", bound.logp_graph(whitening.apply(pm.Flat("whitened", shape=bound.space.size, dtype="float64")))
        )
    idata = sample_to_the_end(model=model, **{"compute_convergence_checks": False, **sampler_arguments})
    white = idata["posterior"]["whitened"].to_numpy()
    draws = whitening.apply(white.reshape(-1, bound.space.size))
    stats = {
        str(name): values.to_numpy().reshape(-1)
        for name, values in idata["sample_stats"].data_vars.items()
        if values.ndim == 2 and values.dtype != object
    }
    check = convergence(draws.reshape(white.shape), idata)
    return Fit(draws, check, Estimate(), stats)
