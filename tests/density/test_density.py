"""`Laplace.logp`, `grad` and `hessian` against PyMC's own density, on every kind of model."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import pytest
from pytensor.scan.utils import until
from scipy import sparse

from pymc_laplace import Laplace
from tests.helpers import differences, fit, pymc_logp

RNG = np.random.default_rng(0)
X, Y, COUNTS = RNG.normal(size=(12, 3)), RNG.normal(size=12), RNG.poisson(3, 12)
GROUP, TIMES = np.arange(12) % 3, np.linspace(0, 3, 12)[:, None]
MODELS = {}


def model_kind(build):
    MODELS[build.__name__] = build
    return build


def weights(size=3):
    return pm.Normal("w", 0, 1, shape=size)


def observe(mean):
    pm.Normal("y", mean, 1, observed=Y)


@model_kind
def scan():
    rate, level = pm.Beta("rate", 2, 2), pm.Normal("level")
    observe(
        pytensor.scan(
            lambda x, last, rate: rate * last + pt.tanh(x), X[:, 0], level, non_sequences=rate, return_updates=False
        )
    )


@model_kind
def scan_with_taps():
    w = weights(2)
    start = {"initial": pt.stack([w[0], 1.0]), "taps": [-2, -1]}
    observe(pytensor.scan(lambda a, b, w: 0.3 * w[1] * a + 0.5 * b, None, start, w, 12, return_updates=False))


@model_kind
def while_scan():
    def newton_step(root, square):
        return (root + square / root) / 2, until(abs(root**2 - square) < 1e-13)

    square = pm.LogNormal("square", 1, 0.3)
    observe(pytensor.scan(newton_step, None, pt.ones(()), square, 50, return_updates=False)[-1])


@model_kind
def custom_dist_with_scan():
    def autoregression(rho, sigma, size):
        def step(last, rho, sigma):
            value = pm.Normal.dist(rho * last, sigma)
            return value, pm.pytensorf.collect_default_updates([value])

        return pytensor.scan(step, None, pt.zeros(()), [rho, sigma], 12)[0]

    pm.CustomDist("y", pm.Normal("rho", 0, 0.5), pm.HalfNormal("sigma"), dist=autoregression, observed=Y)


@model_kind
def autoregression():
    pm.AR("y", weights(), pm.HalfNormal("sigma"), constant=True, init_dist=pm.Normal.dist(shape=2), observed=Y)


@model_kind
def garch():
    pm.GARCH11("y", pm.Gamma("omega", 3, 3), pm.Beta("a", 2, 6), pm.Beta("b", 2, 6), 1.0, observed=Y)


def kernel():
    return pm.LogNormal("height", 0, 0.3) ** 2 * pm.gp.cov.Matern52(1, pm.LogNormal("length", 0, 0.3))


@model_kind
def marginal_gp():
    pm.gp.Marginal(cov_func=kernel()).marginal_likelihood("y", TIMES, Y, sigma=pm.LogNormal("sigma", 0, 0.3))


@model_kind
def sparse_gp():
    pm.gp.MarginalApprox(cov_func=kernel(), approx="VFE").marginal_likelihood("y", TIMES, TIMES[::4], Y, sigma=1.0)


@model_kind
def latent_gp():
    pm.Poisson("y", pt.exp(1 + pm.gp.Latent(cov_func=kernel()).prior("f", TIMES)), observed=COUNTS)


@model_kind
def hsgp():
    observe(pm.gp.HSGP([6], c=1.5, cov_func=kernel()).prior("f", TIMES))


@model_kind
def censored():
    pm.Censored("y", pm.Normal.dist(X @ weights(), pm.HalfNormal("sigma")), -0.5, 0.5, observed=Y.clip(-0.5, 0.5))


@model_kind
def censored_weibull():
    lifetime = pm.Weibull.dist(pm.LogNormal("shape"), pt.exp(X @ weights()))
    pm.Censored("y", lifetime, None, 1.5, observed=np.exp(Y).clip(max=1.5))


@model_kind
def censored_poisson():
    pm.Censored("y", pm.Poisson.dist(pm.Gamma("rate", 3, 1)), None, 4, observed=COUNTS.clip(max=4))


@model_kind
def truncated_gamma():
    gamma = pm.Gamma.dist(pm.LogNormal("shape", 0, 0.5), pm.LogNormal("rate", 0, 0.5))
    pm.Truncated("y", gamma, upper=20, observed=np.exp(Y))


@model_kind
def custom_logp():
    pm.CustomDist("y", X @ weights(), logp=lambda y, mu: -pt.log(np.pi * pt.cosh(y - mu)), observed=Y)


@model_kind
def custom_dist():
    mu, sigma = pm.Normal("mu"), pm.HalfNormal("sigma")
    pm.CustomDist("y", mu, sigma, dist=lambda m, s, size: pt.exp(pm.Normal.dist(m, s, size=size)), observed=np.exp(Y))


@model_kind
def boolean_mask():
    mean = X @ weights()
    pm.Normal("y", mean[Y > 0], 1, observed=Y[Y > 0])
    pm.Potential("rest", -(pt.set_subtensor(mean[Y > 0], 0) ** 2).sum())


@model_kind
def mask_that_depends_on_parameters():
    residual = Y - X @ weights()
    pm.Potential("y", -(residual[residual > 0] ** 2).sum() - 0.5 * (residual[residual <= 0] ** 2).sum())


@model_kind
def repeated_and_negative_indices():
    w = pm.Normal("w", shape=(3, 2))
    observe(pt.inc_subtensor(pt.zeros(12)[COUNTS], w[GROUP - 3, COUNTS % 2]) + w[::-1][GROUP, -1] ** 2 / 10)


@model_kind
def data():
    pm.Poisson("y", pt.exp(pm.Data("x", X) @ weights()), observed=pm.Data("counts", COUNTS))


@model_kind
def imputation():
    x = pm.Normal("x", pm.Normal("centre"), 1, observed=np.where(GROUP == 0, np.nan, X[:, 0]))
    observe(0.3 * pm.Normal("slope") * x)


@model_kind
def submodels():
    with pm.Model("first"):
        w = weights()
    with pm.Model("second"):
        pm.Normal("y", X @ w, pm.HalfNormal("w"), observed=Y)


@model_kind
def named_dims():
    pm.modelcontext(None).add_coords({"row": range(12), "column": range(3)})
    mean = pmd.Data("x", X, dims=("row", "column")).dot(pmd.ZeroSumNormal("w", core_dims="column", dims="column"))
    pmd.Normal("y", pmd.Deterministic("mean", mean), pmd.HalfNormal("sigma"), observed=pmd.as_xtensor(Y, dims=("row",)))


@model_kind
def sparse_design():
    design = pytensor.sparse.as_sparse_variable(sparse.csr_matrix(X * (X > 0)))
    observe(pytensor.sparse.structured_dot(design, weights()[:, None])[:, 0])


@model_kind
def einsum():
    observe(pt.einsum("ni,ij,nj->n", X, pm.Normal("w", shape=(3, 3)), X[::-1]))


@model_kind
def sort_and_max():
    w = pm.Normal("w", [2, -2, 0], 0.2)
    observe(X @ pt.sort(w) + w.max() + w[pt.argsort(w)][0] + pt.cumprod(w + 3)[-1] / 20)


@model_kind
def linear_algebra():
    matrix = 3 * pt.eye(3) + pm.Normal("w", 0, 0.2, shape=(3, 3))
    observe(X @ pt.linalg.solve(matrix, np.ones(3)) + pt.linalg.det(matrix) / 27 + pt.linalg.inv(matrix)[0, 1])


@model_kind
def matrix_exponential_and_eigenvalues():
    w = pm.Normal("w", 0, 0.2, shape=(2, 2))
    observe(pt.linalg.expm(w)[0, 1] + pt.linalg.eigh(w + w.T + np.diag([0.0, 4]))[0][0])


@model_kind
def convolution():
    observe(pt.signal.convolve1d(np.append(X[:, 0], [0, 1]), pm.Dirichlet("w", np.full(3, 3.0)), mode="valid"))


@model_kind
def interpolation_and_repeats():
    w = weights()
    observe(pt.interp(TIMES[:, 0], [0.0, 1, 3], w) + pt.tile(w, 4) - pt.roll(pt.repeat(w, 4), 1) / 2)


@model_kind
def if_else():
    w = pm.Normal("w", 3, 0.2)
    observe(pytensor.ifelse(w > 0, pt.log(w), w**2))


@model_kind
def softmax_regression():
    pm.Categorical("y", logit_p=X @ pm.Normal("w", shape=(3, 3)), observed=GROUP)


@model_kind
def ordinal_regression():
    cuts = pm.Normal("cuts", [-1, 1], transform=pm.distributions.transforms.ordered)
    pm.OrderedLogistic("y", X @ weights(), cuts, observed=GROUP)
    pm.OrderedProbit("z", 0, cuts, observed=GROUP)


@model_kind
def counts():
    mu, share = pt.exp(1 + X @ weights() / 3), pm.Beta("share", 8, 2)
    pm.ZeroInflatedNegativeBinomial("y", share, mu, pm.Gamma("alpha", 4, 1), observed=COUNTS)
    pm.HurdlePoisson("z", share, mu, observed=COUNTS)
    pm.BetaBinomial("b", n=12, alpha=mu, beta=5 * share, observed=COUNTS)


@model_kind
def dirichlet_multinomial():
    pm.DirichletMultinomial("y", 6, pm.Gamma("a", 3, 1, shape=3), observed=[[1, 2, 3], [0, 5, 1], [2, 2, 2]])


@model_kind
def special_functions():
    mu, scale = pm.Normal("mu"), pm.LogNormal("scale", 0, 0.3)
    pm.VonMises("angle", mu, scale, observed=Y / 2)
    pm.Rice("length", nu=scale, sigma=1, observed=abs(Y))
    pm.SkewNormal("skewed", alpha=mu, sigma=scale, observed=Y)
    pm.ExGaussian("delay", mu, 1, nu=scale, observed=Y)


@model_kind
def correlated_outcomes():
    chol, _, _ = pm.LKJCholeskyCov("chol", n=3, eta=2, sd_dist=pm.Exponential.dist(1, shape=3))
    pm.MvNormal("y", weights(), chol=chol, observed=X)


@model_kind
def mixture():
    pm.NormalMixture("y", pm.Dirichlet("share", [4.0, 4]), pm.Normal("mu", [-1, 1], 0.3), 0.7, observed=Y)


@model_kind
def bounds_from_parameters():
    upper = pm.Gamma("upper", 9, 3)
    observe(pm.TruncatedNormal("inside", 1, 1, lower=-upper, upper=upper))


@pytest.fixture(params=MODELS, scope="module")
def model(request):
    with pm.Model() as built:
        MODELS[request.param]()
    return built


pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")


def test_density_and_derivatives(model):
    laplace, (logp, start) = Laplace(model), pymc_logp(model)
    point = start + np.random.default_rng(0).normal(0, 0.15, len(start))
    assert laplace.logp(point) == pytest.approx(logp(point), rel=1e-7)
    np.testing.assert_allclose(laplace.grad(point), differences(logp, point), rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(laplace.hessian(point), differences(laplace.grad, point), rtol=1e-4, atol=1e-4)


def test_fit_passes_its_check(model):
    result = fit(model, draws=100)
    assert np.isfinite(result["laplace"]["log_evidence"])
    assert set(result["posterior"].data_vars) == {variable.name for variable in model.free_RVs + model.deterministics}
    assert all(np.isfinite(values).all() for values in result["posterior"].data_vars.values())
