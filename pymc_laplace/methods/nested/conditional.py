"""What the nested method needs from a model. `density.split` documents each member."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from pymc_laplace.linalg.base import Factor, Precision
from pymc_laplace.linalg.design import Design, Values
from pymc_laplace.support.arrays import Array


class Conditional(Protocol):
    """ln p(x, θ, y) at one θ, as a rest plus sites: sums over rows of a function of predictors affine in x."""

    size: int
    is_quadratic: bool

    @property
    def designs(self) -> Sequence[Design]: ...

    @property
    def jacobians(self) -> Sequence[Values]: ...

    def state(self, points: Array) -> tuple[Array, list[Array]]: ...

    def site_value(self, site: int, predictors: Array) -> Array: ...

    def site_derivatives(self, site: int, predictors: Array) -> tuple[Array, Array]: ...

    def slope(self, point: Array, row_slopes: Sequence[Array], with_rest: bool = True) -> Array: ...

    def precision(self, point: Array, weights: Sequence[Array]) -> Precision: ...

    def covariances(self, factor: Factor) -> list[Array]: ...


class Chart(Protocol):
    def to_model(self, points: Array) -> Array: ...

    def from_model(self, values: Array) -> Array: ...

    def log_jacobian(self, points: Array) -> Array: ...


class Outer(Protocol):
    """The part that concerns the hyperparameters alone. `cost` is that of one node."""

    is_scale: Array
    cost: float

    @property
    def chart(self) -> Chart: ...

    def hyper_prior(self, points: Array) -> Array: ...


class Split(Outer, Protocol):
    latent_index: Array
    hyper_index: Array
    is_gaussian_beside_sites: bool

    @property
    def designs(self) -> Sequence[Design]: ...

    def given(self, hyper: Array) -> Conditional: ...


def whole(model: Split, hyper: Array, latent: Array) -> Array:
    """The model's flat points, or one, from their charted hyperparameters and their latent block."""
    points = np.empty((*hyper.shape[:-1], hyper.shape[-1] + latent.shape[-1]))
    points[..., model.hyper_index], points[..., model.latent_index] = model.chart.to_model(hyper), latent
    return points


class Exact:
    """A conditional density with its sites evaluated exactly, for Newton's method."""

    def __init__(self, conditional: Conditional) -> None:
        self._conditional, self.size = conditional, conditional.size

    def logp(self, points: Array) -> Array:
        rest, predictors = self._conditional.state(points)
        total = rest + sum(self._conditional.site_value(k, eta).sum(axis=1) for k, eta in enumerate(predictors))
        return np.where(np.isnan(total), -np.inf, total)

    def derivatives(self, point: Array) -> list[tuple[Array, Array, Array]]:
        """Each site's predictors, slopes and negative curvatures."""
        predictors = [eta[:, 0] for eta in self._conditional.state(point[None])[1]]
        return [(eta, *self._conditional.site_derivatives(k, eta)) for k, eta in enumerate(predictors)]

    def logp_grad(self, points: Array) -> tuple[Array, Array]:
        slopes = [self._conditional.slope(point, [site[1] for site in self.derivatives(point)]) for point in points]
        return self.logp(points), np.array(slopes)

    def precision(self, point: Array) -> Precision:
        return self._conditional.precision(point, [site[2] for site in self.derivatives(point)])
