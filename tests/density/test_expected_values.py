"""`predict` gives an outcome's true expected value. The truths are SciPy's sums and integrals."""

import json

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

from pymc_laplace import predict
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.graphs import ModelGraphs
from pymc_laplace.result.fingerprint import fingerprint
from tests.helpers import draws_of, fit

NEW, COUNTS = np.array([0.4, 2.0, 7.0]), np.arange(3000)
FAMILIES = {
    "normal": (lambda m: pm.Normal.dist(m, 2), lambda m: stats.norm(m, 2)),
    "log-normal": (lambda m: pm.LogNormal.dist(m / 4, 0.7), lambda m: stats.lognorm(0.7, scale=np.exp(m / 4))),
    "gamma": (lambda m: pm.Gamma.dist(0.7, 1 / m), lambda m: stats.gamma(0.7, scale=m)),
    "exponential": (lambda m: pm.Exponential.dist(1 / m), lambda m: stats.expon(scale=m)),
    "weibull": (lambda m: pm.Weibull.dist(1.5, m), lambda m: stats.weibull_min(1.5, scale=m)),
    "poisson": (pm.Poisson.dist, stats.poisson),
    "negative binomial": (lambda m: pm.NegativeBinomial.dist(m, 2), lambda m: stats.nbinom(2, 2 / (2 + m))),
    "binomial": (lambda m: pm.Binomial.dist(5, m / 8), lambda m: stats.binom(5, m / 8)),
    "geometric": (lambda m: pm.Geometric.dist(m / 8), lambda m: stats.geom(m / 8)),
    # These have no closed form in the package.
    "student": (lambda m: pm.StudentT.dist(3, mu=m, sigma=2), lambda m: stats.t(3, m, 2)),
    "logistic": (lambda m: pm.Logistic.dist(m, 0.5), lambda m: stats.logistic(m, 0.5)),
    "laplace": (lambda m: pm.Laplace.dist(m, 1), stats.laplace),
    "half-normal": (pm.HalfNormal.dist, lambda m: stats.halfnorm(scale=m)),
    "inverse gamma": (lambda m: pm.InverseGamma.dist(3, m), lambda m: stats.invgamma(3, scale=m)),
    "discrete weibull": (lambda m: pm.DiscreteWeibull.dist(m / 8, 1), lambda m: stats.geom(1 - m / 8, loc=-1)),
}


def at_one(model):
    """A result whose only parameter, `scale`, is 1 in every draw."""
    bound = BoundModel(ModelGraphs(model))
    attrs = {
        "format_version": 1,
        "fingerprint": json.dumps(fingerprint(bound.graphs, bound.space.shapes, bound.observations)),
    }
    posterior = xr.Dataset({"scale": (("chain", "draw"), np.ones((1, 2)))})
    return xr.DataTree.from_dict({"posterior": posterior, "laplace": xr.Dataset(attrs=attrs)})


def predictor(outcome):
    """The expected value of `outcome(x)` as a function of new x."""
    with pm.Model() as model:
        outcome(pm.HalfNormal("scale") * pm.Data("x", np.ones(5)), observed=np.full(5, 2))
    result = at_one(model)
    return lambda x=NEW: predict(result, "y", {"x": x}, model=model)["mean"].to_numpy()


def integral(function, truth, low=-np.inf, high=np.inf):
    if hasattr(truth, "pmf"):
        values = COUNTS[(low <= COUNTS) & (high >= COUNTS)]
        return function(values) @ truth.pmf(values)
    ends = np.clip([low, 1, 4, high], max(low, truth.support()[0]), high)
    ends = np.sort(np.r_[ends, np.clip(truth.median(), ends[0], high)])
    return integrate.tanhsinh(lambda x: function(x) * truth.pdf(x), ends[:-1], ends[1:]).integral.sum()


def truncated_mean(truth, low, high):
    return integral(lambda x: x, truth, low, high) / integral(np.ones_like, truth, low, high)


@pytest.mark.parametrize(("low", "high"), [(1, np.inf), (-np.inf, 4), (1, 4)])
@pytest.mark.parametrize("family", FAMILIES)
def test_truncated_and_censored(family, low, high):
    ours, theirs = FAMILIES[family]
    bounds = {side: bound for side, bound in (("lower", low), ("upper", high)) if np.isfinite(bound)}
    truncated = predictor(lambda m, **observed: pm.Truncated("y", ours(m), **bounds, **observed))
    censored = predictor(lambda m, **observed: pm.Censored("y", ours(m), **bounds, **observed))
    np.testing.assert_allclose(truncated(), [truncated_mean(theirs(m), low, high) for m in NEW], rtol=1e-4)
    np.testing.assert_allclose(censored(), [integral(lambda x: x.clip(low, high), theirs(m)) for m in NEW], rtol=1e-4)


def two_normals(m):
    return pm.Normal.dist(m[:, None] * [1, -1], 1)


def tobit(m):
    return m * special.ndtr(m) + stats.norm.pdf(m)


COMPOSITES = {
    "hurdle poisson": (lambda m, **o: pm.HurdlePoisson("y", 0.3, m, **o), lambda m: 0.3 * m / -np.expm1(-m)),
    "hurdle negative binomial": (
        lambda m, **o: pm.HurdleNegativeBinomial("y", m / 8, m, 2, **o),
        lambda m: m**2 / 8 / (1 - (2 / (2 + m)) ** 2),
    ),
    "hurdle gamma": (lambda m, **o: pm.HurdleGamma("y", 0.3, mu=m, sigma=1, **o), lambda m: 0.3 * m),
    "hurdle log-normal": (lambda m, **o: pm.HurdleLogNormal("y", 0.3, m, 1, **o), lambda m: 0.3 * np.exp(m + 0.5)),
    "zero-inflated": (lambda m, **o: pm.ZeroInflatedBinomial("y", m / 8, 6, 0.5, **o), lambda m: 3 * m / 8),
    "truncated normal": (
        lambda m, **o: pm.TruncatedNormal("y", m, 1, lower=0, **o),
        lambda m: stats.truncnorm.mean(-m, np.inf, m),
    ),
    "mixture on an axis": (lambda m, **o: pm.Mixture("y", [0.8, 0.2], two_normals(m), **o), lambda m: 0.6 * m),
    "censored mixture": (
        lambda m, **o: pm.Censored("y", pm.Mixture.dist([0.8, 0.2], two_normals(m)), lower=0, **o),
        lambda m: 0.8 * tobit(m) + 0.2 * tobit(-m),
    ),
    "censored zero-inflated": (
        lambda m, **o: pm.Censored("y", pm.ZeroInflatedPoisson.dist(0.3, m), upper=3, **o),
        lambda m: 0.3 * stats.poisson.sf([[0], [1], [2]], m).sum(axis=0),
    ),
    "censored truncated": (
        lambda m, **o: pm.Censored("y", pm.Truncated.dist(pm.Exponential.dist(1 / m), lower=1), upper=3, **o),
        lambda m: 1 - m * np.expm1(-2 / m),
    ),
    "mixture of a truncated": (
        lambda m, **o: pm.Mixture("y", [0.5, 0.5], [pm.TruncatedNormal.dist(0, m, lower=0), pm.Normal.dist(m)], **o),
        lambda m: m * (np.sqrt(2 / np.pi) + 1) / 2,
    ),
    "cauchy between bounds": (
        lambda m, **o: pm.Truncated("y", pm.Cauchy.dist(0, m), 0, 9, **o),
        lambda m: m * np.log1p((9 / m) ** 2) / (2 * np.arctan(9 / m)),
    ),
    "no mean in pymc": (
        lambda m, **o: pm.DiscreteWeibull("y", m / 8, 1.5, **o),
        lambda m: ((m / 8) ** (COUNTS[1:, None] ** 1.5)).sum(axis=0),
    ),
}


@pytest.mark.parametrize("kind", COMPOSITES)
def test_composite_outcomes(kind):
    outcome, truth = COMPOSITES[kind]
    expected = predictor(outcome)
    np.testing.assert_allclose(expected(), truth(NEW), rtol=1e-5)
    assert expected([]).shape == (0,)


def test_far_tails_stay_exact():
    np.testing.assert_allclose(predictor(COMPOSITES["hurdle poisson"][0])([1e-30, 1e6]), [0.3, 3e5])
    far = np.array([-60.0, -9, 60])
    np.testing.assert_allclose(
        predictor(COMPOSITES["truncated normal"][0])(far), stats.truncnorm.mean(-far, np.inf, far)
    )
    censored = predictor(lambda m, **o: pm.Censored("y", pm.Logistic.dist(m, 1), lower=0, **o))
    np.testing.assert_allclose(censored(far), np.logaddexp(0, far), rtol=1e-5, atol=1e-9)


@pytest.fixture(scope="module")
def censored_between_data():
    with pm.Model() as model:
        x = pm.Data("x", np.array([[1.0, -np.inf, np.inf]]))
        spread = pm.HalfNormal("scale") * x[:, 0]
        pm.Censored("y", pm.Laplace.dist(0, spread), x[:, 1], x[:, 2], observed=[0.0])
    return model, at_one(model)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.floats(-6, 6), st.floats(0, 8) | st.just(np.inf), st.floats(0.01, 8) | st.just(np.inf))
def test_integration_holds_at_any_scale_and_bounds(censored_between_data, power, below, above):
    (model, result), scale = censored_between_data, 10**power
    found = predict(result, "y", {"x": scale * np.array([[1, -below, above]])}, model=model)["mean"].item()
    assert found / scale == pytest.approx((np.exp(-below) - np.exp(-above)) / 2, abs=1e-4)


@pytest.mark.parametrize(
    "outcome",
    [
        lambda m, **o: pm.Cauchy("y", m, 1, **o),
        lambda m, **o: pm.Truncated("y", pm.Cauchy.dist(m, 1), lower=0, **o),
        lambda m, **o: pm.Censored("y", pm.StudentT.dist(0.9, mu=m), lower=0, **o),
        lambda m, **o: pm.Truncated("y", pm.DiscreteWeibull.dist(m / 8, 0.1), lower=1, **o),
        lambda m, **o: pm.CustomDist("y", m, logp=lambda value, m: -abs(value - m), **o),
    ],
)
def test_a_mean_that_cannot_be_had_is_refused(outcome):
    with pytest.raises(ValueError, match="expected value"):
        predictor(outcome)()


def test_named_dimensions_are_censored_too():
    with pm.Model(coords={"row": range(3), "repeat": range(2)}) as model:
        mean = pmd.HalfNormal("scale") * pmd.Data("x", np.ones(3), dims="row")
        observed = xr.DataArray(np.ones((2, 3)), dims=("repeat", "row"))
        pmd.Censored("y", pmd.Normal.dist(mean, 1), lower=0, observed=observed, dims=("repeat", "row"))
    found = predict(at_one(model), "y", {"x": NEW}, model=model)["mean"]
    np.testing.assert_allclose(found.transpose("repeat", "row"), [tobit(NEW)] * 2)


def test_a_fitted_tobit_model_is_summarised_over_its_draws():
    rng = np.random.default_rng(0)
    x = rng.normal(size=80)
    with pm.Model():
        latent = pm.Normal.dist(pm.Normal("slope") * pm.Data("x", x), pm.HalfNormal("sd"))
        pm.Censored("y", latent, lower=0, observed=np.maximum(0, rng.normal(x)))
        result = fit()
        found = predict(result, "y", {"x": [-1, 0, 2]})
    slope, sd = (draws_of(result, name)[:, None] for name in ("slope", "sd"))
    truth = sd * tobit(slope * [-1, 0, 2] / sd)
    np.testing.assert_allclose(found["mean"], truth.mean(axis=0), rtol=2e-3)
    np.testing.assert_allclose(found["sd"], truth.std(axis=0), rtol=0.02)
