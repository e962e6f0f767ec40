"""`pm.sample` on the model's density, in coordinates that remove its funnels and its strongest correlations."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_laplace.checks.convergence import convergence
from pymc_laplace.contracts.coordinates import Coordinates
from pymc_laplace.contracts.fit import Estimate, Fit
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.methods.refined.bending import Bent, bent
from pymc_laplace.methods.refined.preconditioning import Detail, Rescaled, Standard, fitted
from pymc_laplace.support.arrays import Array
from pymc_laplace.support.interrupts import sample_to_the_end

_MOST_FITTED = 1_000
"""A budget of draws, each of which costs a few gradients."""


@dataclass(frozen=True)
class Guide:
    """NUTS's own variable goes through `linear` and any bends in its base, to the `coordinates`."""

    coordinates: Coordinates
    linear: Rescaled

    @classmethod
    def at_point(cls, coordinates: Coordinates, point: Array) -> Guide:
        return cls(
            coordinates, Rescaled(Standard(len(point)), coordinates.from_model(point[None])[0], np.ones(len(point)))
        )

    def suited_to(self, draws: Array, rng: np.random.Generator) -> Guide:
        """This one again, if the draws are of no use."""
        draws = draws[:: -(-len(draws) // _MOST_FITTED)]
        coordinates = self.coordinates.refitted(draws, rng)
        points = coordinates.from_model(draws)
        slopes = np.nan_to_num(coordinates.forces(points), posinf=0, neginf=0)
        try:
            base, points, slopes = bent(Standard(points.shape[1]), points, slopes)
            linear = fitted(base, points, slopes, Detail.CORRELATIONS)
        except np.linalg.LinAlgError:
            return self
        # The draws' mean may be impossible, unlike the draw nearest to it.
        central = points[np.square(linear.unmove(points)).sum(axis=1).argmin()]
        return Guide(coordinates, Rescaled(linear.base, central, linear.scale, linear.stretch, linear.widths))

    def graph(self, white: Any) -> tuple[Any, Any]:
        point, scaling = self.linear.graph(white)
        point, bending = self.linear.base.graph(point) if isinstance(self.linear.base, Bent) else (point, 0)
        flat, log_volume = self.coordinates.graph(point)
        return flat, scaling + bending + log_volume

    def to_model(self, white: Array) -> tuple[Array, Array]:
        image = self.linear.given(white[:, :0])(white)
        draws, log_volume = self.coordinates.to_model(image.points)
        return draws, image.log_volume + log_volume


def nuts_fit(bound: BoundModel, guide: Guide, sampler_arguments: Mapping[str, Any]) -> Fit:
    with pm.Model(model=None) as model:
        white = pm.Flat("whitened", shape=bound.space.size, dtype="float64")
        flat, log_volume = guide.graph(white)
        pm.Potential("logp", bound.logp_graph(flat) + log_volume)
    idata = sample_to_the_end(model=model, **{"compute_convergence_checks": False, **sampler_arguments})
    white = idata["posterior"]["whitened"].to_numpy()
    draws, log_volume = guide.to_model(white.reshape(-1, bound.space.size))
    stats = sampler_stats(idata)
    stats |= {name: stats[name] - log_volume for name in ("lp", "logp") if name in stats}
    return Fit(np.ascontiguousarray(draws), convergence(draws.reshape(white.shape), idata), Estimate(), stats)


def sampler_stats(idata: xr.DataTree) -> dict[str, Array]:
    """Those that are one number for each draw."""
    return {
        str(name): values.to_numpy().reshape(-1)
        for name, values in idata["sample_stats"].data_vars.items()
        if values.ndim == 2 and values.dtype != object
    }
