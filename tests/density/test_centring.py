"""The coordinates without funnels: an exact change of variables, which makes known conditionals standard."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

from pymc_laplace.contracts.coordinates import InCoordinates
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.centring import Centring
from pymc_laplace.density.decoupling import Decoupling
from pymc_laplace.density.graphs import ModelGraphs
from pymc_laplace.density.latent import find_latent
from pymc_laplace.tape import Budget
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
    "concentration": lambda: pt.log(pm.Gamma("x", pm.LogNormal("a"), 2, shape=6)),
}
DECOUPLED = ["three levels", "Student's t", "walk", "centred slopes", "process", "concentration"]


def decoupling(bound):
    return Decoupling.of(bound, find_latent(bound, np.inf), Budget(np.inf, np.inf))


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, Centring.of) for name in EFFECTS if name != "concentration"),
        *((name, decoupling) for name in DECOUPLED),
    ],
)
def test_it_is_a_change_of_variables_with_the_right_gradient(name, kind):
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        pm.Poisson(
            "y", pt.exp(EFFECTS[name]()[np.arange(120) % 6] + rng.normal(size=120)), observed=rng.poisson(2, 120)
        )
    bound = BoundModel(ModelGraphs(model))
    values = bound.start + 0.3 * rng.normal(size=(40, bound.space.size))
    coordinates = kind(bound).refitted(values, rng)
    points = coordinates.from_model(values)
    found, log_volume = coordinates.to_model(points)
    assert not np.allclose(points, values)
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


def test_effects_that_the_data_fix_only_in_their_sum_are_decoupled():
    """With thousands of events, each sum is known to 1%, however its two scales share it."""
    rng = np.random.default_rng(0)
    sums = rng.normal(size=6)
    with pm.Model() as model:
        parts = [pm.Normal(name, 0, pm.LogNormal(f"{name}_sd"), shape=6) for name in "ab"]
        pm.Poisson("y", 1e4 * pt.exp(sum(parts)), observed=np.round(1e4 * np.exp(sums)))
    bound = BoundModel(ModelGraphs(model))
    coordinates = decoupling(bound).refitted(np.hstack([0, sums / 2, 0, sums / 2])[None], rng)
    points, is_effect = rng.normal(size=(50, 14)), np.arange(14) % 7 > 0
    np.testing.assert_allclose(coordinates.forces(points)[:, is_effect], -points[:, is_effect], atol=0.15)
