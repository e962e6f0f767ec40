"""The coordinates without funnels: an exact change of variables, which makes known conditionals standard."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

from pymc_laplace.contracts.coordinates import InCoordinates
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.centring import Centring
from pymc_laplace.density.graphs import ModelGraphs
from tests.helpers import PYTHON_MODE, SCHOOL_EFFECTS, SCHOOL_ERRORS, differences, eight_schools


def _root():
    return pm.LKJCholeskyCov("root", n=3, eta=2, sd_dist=pm.HalfNormal.dist(shape=3))[0]


def _three_levels():
    return pm.Normal("x", pm.Normal("m", 0, pm.HalfNormal("a"), shape=2)[[0, 1] * 3], pm.HalfNormal("b"))


def _process():
    gaps = np.subtract.outer(*[np.arange(6.0)] * 2)
    return pt.linalg.cholesky(pt.exp(-(gaps**2) / pm.LogNormal("length")) + 0.1 * np.eye(6)) @ pm.Normal("z", shape=6)


EFFECTS = {
    "three levels": _three_levels,
    "Student's t": lambda: pm.StudentT("x", nu=4, mu=pm.Normal("m"), sigma=pm.HalfNormal("a"), shape=6),
    "lasso": lambda: pm.Laplace("x", 0, pm.HalfNormal("a"), shape=6),
    "horseshoe": lambda: pm.Normal("z", shape=6) * pm.HalfCauchy("local", 1, shape=6) * pm.HalfCauchy("a", 1),
    "zero sum": lambda: pm.ZeroSumNormal("x", sigma=pm.HalfNormal("a"), shape=6),
    "walk": lambda: pm.GaussianRandomWalk("x", sigma=pm.HalfNormal("a"), init_dist=pm.Normal.dist(), shape=6),
    "summed steps": lambda: pm.Normal("z", shape=6).cumsum() * pm.HalfNormal("a"),
    "indexed": lambda: pm.Normal("z", shape=3)[[0, 1, 1, 2, 2, 2]] * pm.HalfNormal("a", shape=6),
    "centred slopes": lambda: pm.MvNormal("x", pm.Normal("m", shape=3), chol=_root(), shape=(2, 3)).ravel(),
    "scaled slopes": lambda: (pm.Normal("z", shape=(2, 3)) @ _root().T).ravel(),
    "process": _process,
}


@pytest.mark.parametrize("name", EFFECTS)
def test_it_is_a_change_of_variables_with_the_right_gradient(name):
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        pm.Poisson(
            "y", pt.exp(EFFECTS[name]()[np.arange(120) % 6] + rng.normal(size=120)), observed=rng.poisson(2, 120)
        )
    bound = BoundModel(ModelGraphs(model))
    values = bound.start + 0.3 * rng.normal(size=(40, bound.space.size))
    coordinates = Centring.of(bound).refitted(values, rng)
    points = coordinates.from_model(values)
    found, log_volume = coordinates.to_model(points)
    assert len(coordinates.weights)
    np.testing.assert_allclose(found, values, atol=1e-10)

    jacobian = differences(lambda point: coordinates.to_model(point[None])[0][0], points[0])
    assert log_volume[0] == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-6)
    slope = differences(lambda point: InCoordinates(bound.density, coordinates).logp(point[None])[0], points[0])
    for forces in [coordinates.forces, *coordinates.quicker_forces()]:
        np.testing.assert_allclose(forces(points)[0], slope, rtol=1e-3, atol=1e-3)

    vector = pt.dvector()
    symbolic = pytensor.function([vector], list(coordinates.graph(vector)), mode=PYTHON_MODE)(points[0])
    np.testing.assert_allclose(np.append(*symbolic), np.append(values[0], log_volume[0]), atol=1e-9)


@pytest.mark.parametrize("centred", [True, False])
def test_gaussian_effects_become_standard_at_every_scale(centred):
    rng = np.random.default_rng(0)
    bound = BoundModel(ModelGraphs(eight_schools(centred)))

    def exact(mu, log_tau):
        tau = np.exp(log_tau)[:, None]
        sd = (tau**-2 + SCHOOL_ERRORS**-2) ** -0.5
        noise = rng.normal(size=sd.shape)
        theta = sd**2 * (mu / tau**2 + SCHOOL_EFFECTS / SCHOOL_ERRORS**2) + sd * noise
        return np.column_stack([0 * log_tau + mu, log_tau, theta if centred else (theta - mu) / tau]), noise

    coordinates = Centring.of(bound).refitted(exact(4.0, rng.normal(2, 1, 400))[0], rng)
    values, noise = exact(4.0, np.linspace(-8, 6, 50))
    np.testing.assert_allclose(coordinates.from_model(values)[:, 2:], noise, atol=0.05)
