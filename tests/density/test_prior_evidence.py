"""With no data, the evidence of a proper prior is 0."""

import numpy as np
import pymc as pm
import pytest
from pymc.distributions import transforms as tr
from scipy import sparse

from tests.helpers import assert_evidence, fit

COV = np.array([[2.0, 0.6], [0.6, 1.0]])
RING = np.roll(np.eye(5, dtype=int), 1, axis=0) + np.roll(np.eye(5, dtype=int), -1, axis=0)
ORDERED = {"transform": tr.ordered, "initval": [0.2, 0.4, 0.6]}
KNOTS = np.linspace(0, 3, 30)

SCALARS = {
    "AsymmetricLaplace": {"kappa": 2, "mu": 0, "b": 1},
    "Beta": {"alpha": 0.5, "beta": 3},
    "Cauchy": {"alpha": 1, "beta": 2},
    "ChiSquared": {"nu": 3},
    "ExGaussian": {"mu": 0, "sigma": 1, "nu": 2},
    "Exponential": {"lam": 2},
    "Gamma": {"alpha": 0.5, "beta": 2},
    "Gumbel": {"mu": 0, "beta": 2},
    "HalfCauchy": {"beta": 2},
    "HalfNormal": {"sigma": 2},
    "HalfStudentT": {"nu": 3, "sigma": 2},
    "Interpolated": {"x_points": KNOTS, "pdf_points": KNOTS * np.exp(-KNOTS)},
    "InverseGamma": {"alpha": 2, "beta": 3},
    "Kumaraswamy": {"a": 2, "b": 3},
    "Laplace": {"mu": 1, "b": 2},
    "LogNormal": {"mu": 1, "sigma": 2},
    "Logistic": {"mu": 1, "s": 2},
    "LogitNormal": {"mu": 1, "sigma": 2},
    "Moyal": {"mu": 1, "sigma": 2},
    "Normal": {"mu": 1, "sigma": 2},
    "Pareto": {"alpha": 3, "m": 2},
    "Rice": {"nu": 2, "sigma": 1},
    "SkewNormal": {"alpha": 4},
    "SkewStudentT": {"a": 2, "b": 5},
    "StudentT": {"nu": 2},
    "Triangular": {"lower": 0, "c": 1, "upper": 4},
    "TruncatedNormal": {"mu": 0, "sigma": 1, "lower": 1, "upper": 3},
    "Uniform": {"lower": -1, "upper": 4},
    "VonMises": {"mu": 3, "kappa": 0.7},
    "Wald": {"mu": 1, "lam": 2},
    "Weibull": {"alpha": 1.5, "beta": 2},
}


def lkj_cholesky(n, eta):
    return pm.LKJCholeskyCov("x", n=n, eta=eta, sd_dist=pm.LogNormal.dist(0, 0.5, shape=n))


def normal(size=None):
    return pm.Normal.dist(0, 1, size=size)


OTHERS = {
    "MvNormal": lambda: pm.MvNormal("x", [0, 1], COV),
    "MvStudentT": lambda: pm.MvStudentT("x", nu=4, mu=[0, 1], scale=COV),
    "MatrixNormal": lambda: pm.MatrixNormal("x", np.zeros((2, 2)), rowcov=COV, colcov=COV),
    "KroneckerNormal": lambda: pm.KroneckerNormal("x", np.zeros(4), covs=[COV, COV], sigma=0.5),
    "Dirichlet": lambda: pm.Dirichlet("x", [1.0, 2, 3]),
    "Dirichlet, batched": lambda: pm.Dirichlet("x", np.full((2, 4), 3.0)),
    "StickBreakingWeights": lambda: pm.StickBreakingWeights("x", alpha=2, K=3),
    "ZeroSumNormal": lambda: pm.ZeroSumNormal("x", 2, shape=4),
    "ZeroSumNormal, two axes": lambda: pm.ZeroSumNormal("x", 2, shape=(2, 3, 4), n_zerosum_axes=2),
    "LKJCorr 2": lambda: pm.LKJCorr("x", n=2, eta=1),
    "LKJCorr 3": lambda: pm.LKJCorr("x", n=3, eta=2),
    "LKJCholeskyCov 2": lambda: lkj_cholesky(2, 1),
    "LKJCholeskyCov 3": lambda: lkj_cholesky(3, 2),
    "LKJCholeskyCov, Normal sd": lambda: pm.LKJCholeskyCov("x", n=2, eta=2, sd_dist=pm.Normal.dist(0.5, 1, shape=2)),
    "Wishart": lambda: pm.Wishart("x", nu=5, V=COV),
    "CAR": lambda: pm.CAR("x", np.zeros(5), RING, alpha=0.7, tau=2),
    "CAR, sparse": lambda: pm.CAR("x", np.zeros(5), sparse.csr_matrix(RING), alpha=0.7, tau=2),
    "CAR, random alpha": lambda: pm.CAR("x", np.zeros(5), RING, alpha=pm.Beta("alpha", 2, 2), tau=2),
    "VonMises, vector": lambda: pm.VonMises("x", [0, 3], [20, 2]),
    "AR": lambda: pm.AR("x", [0.5, 0.2], sigma=2, init_dist=normal(2), shape=6),
    "GaussianRandomWalk": lambda: pm.GaussianRandomWalk("x", 0.1, 2, init_dist=normal(), shape=6),
    "MvGaussianRandomWalk": lambda: pm.MvGaussianRandomWalk(
        "x", np.zeros(2), cov=COV, init_dist=pm.MvNormal.dist([0, 0], COV), steps=2
    ),
    "MvStudentTRandomWalk": lambda: pm.MvStudentTRandomWalk(
        "x", nu=8, mu=np.zeros(2), scale=COV, init_dist=pm.MvNormal.dist([0, 0], COV), steps=2
    ),
    "RandomWalk": lambda: pm.RandomWalk("x", init_dist=normal(), innovation_dist=pm.Logistic.dist(), steps=3),
    "GARCH11": lambda: pm.GARCH11("x", omega=1, alpha_1=0.1, beta_1=0.3, initial_vol=1, shape=3),
    "EulerMaruyama": lambda: pm.EulerMaruyama(
        "x", 0.1, lambda x, a: (-a * x, 1.0), (2.0,), init_dist=normal(), shape=4, initval=np.zeros(4)
    ),
    "Truncated Gamma": lambda: pm.Truncated("x", pm.Gamma.dist(2, 1), lower=1, upper=5),
    "Truncated StudentT": lambda: pm.Truncated("x", pm.StudentT.dist(nu=4), lower=1),
    "Truncated Exponential, above": lambda: pm.Truncated("x", pm.Exponential.dist(1), upper=2),
    "NormalMixture": lambda: pm.NormalMixture("x", [0.3, 0.7], [-4, 3], [1, 0.5]),
    "Mixture of Gammas": lambda: pm.Mixture("x", [0.4, 0.6], pm.Gamma.dist([2, 20], [1, 2])),
    "Mixture of Uniforms": lambda: pm.Mixture("x", [0.4, 0.6], [pm.Uniform.dist(0, 2), pm.Uniform.dist(0, 2)]),
    "CustomDist": lambda: pm.CustomDist("x", 1.0, dist=lambda mu, size: 2 * pm.Logistic.dist(mu, size=size) + 1),
    "CustomDist, unnormalised by hand": lambda: pm.CustomDist("x", logp=lambda value: -(value**2) / 2),
    "sum to one": lambda: pm.Dirichlet("x", [2.0, 3, 4], default_transform=tr.sum_to_1),
    "zero sum of a Normal": lambda: pm.Normal("x", shape=4, transform=tr.ZeroSumTransform([-1])),
    "random bounds": lambda: pm.Uniform("x", 0, pm.Gamma("upper", 3, 1)),
    "funnel": lambda: pm.Normal("x", 0, pm.LogNormal("scale", 0, 1.5), shape=5),
    "ordered": lambda: pm.Normal("x", shape=3, **ORDERED),
    "ordered, no initval": lambda: pm.Normal("x", shape=4, transform=tr.ordered),
    "ordered, batched": lambda: pm.Normal("x", [[0], [1]], shape=(2, 3), transform=tr.ordered),
    "ordered, unequal means": lambda: pm.Normal("x", [1, 0, 2], **ORDERED),
    "ordered, random mean": lambda: pm.Normal("x", pm.Normal("mu"), shape=3, **ORDERED),
    "ordered, random means": lambda: pm.Normal("x", pm.Normal("mu", shape=3), **ORDERED),
    "ordered MvNormal": lambda: pm.MvNormal("x", [0, 1], COV, transform=tr.ordered),
    "ordered Gamma": lambda: pm.Gamma("x", 2, 1, shape=3, **ORDERED),
    "ordered Beta": lambda: pm.Beta("x", 2, 2, shape=3, **ORDERED),
    "ordered, descending": lambda: pm.Normal("x", shape=2, transform=tr.Ordered(ascending=False), initval=[1, 0]),
    "ordered and positive": lambda: pm.Normal("x", shape=2, transform=tr.Ordered(positive=True), initval=[1, 2]),
    "log of a Normal": lambda: pm.Normal("x", 1, 2, transform=tr.log),
    "log of a Normal, random mean": lambda: pm.Normal("x", pm.Normal("mu"), 2, transform=tr.log, initval=1),
    "interval of a Normal": lambda: pm.Normal("x", transform=tr.Interval(0.5, 2), initval=1),
    "interval of a Gamma": lambda: pm.Gamma("x", 2, 1, default_transform=tr.Interval(0.5, 2), initval=1),
    "narrower interval of a Uniform": lambda: pm.Uniform("x", 0, 4, default_transform=tr.Interval(1, 3)),
    "logodds of a Normal": lambda: pm.Normal("x", 0.5, 1, transform=tr.logodds),
    "softplus": lambda: pm.Gamma("x", 2, 1, default_transform=tr.log_exp_m1),
    "no transform": lambda: pm.Gamma("x", 3, 1, default_transform=None),
    "no transform, at a wall": lambda: pm.HalfNormal("x", default_transform=None),
    "no transform, level": lambda: pm.Uniform("x", 0, 3, default_transform=None),
}


@pytest.mark.parametrize("name", SCALARS)
def test_scalar_distribution(name):
    with pm.Model():
        getattr(pm, name)("x", **SCALARS[name])
        assert_evidence(fit(draws=250), 0)


@pytest.mark.parametrize("name", OTHERS)
def test_compound_distribution_or_transform(name):
    with pm.Model():
        OTHERS[name]()
        assert_evidence(fit(draws=250), 0)


IMPROPER = {
    "Flat": lambda: pm.Flat("x"),
    "HalfFlat": lambda: pm.HalfFlat("x"),
    "Flat, by hand": lambda: pm.CustomDist("x", logp=lambda value: 0 * value),
    "ICAR": lambda: pm.ICAR("x", W=RING),
    "walk from a Flat start": lambda: pm.GaussianRandomWalk("x", init_dist=pm.Flat.dist(), shape=5),
}


@pytest.mark.parametrize("name", IMPROPER)
def test_improper_prior_has_no_evidence_and_says_why(name):
    with pm.Model():
        pm.Normal("y", IMPROPER[name]() + pm.Normal("proper"), observed=np.arange(5.0))
        laplace = fit()["laplace"]
    assert np.isnan(laplace["log_evidence"])
    assert np.isfinite(laplace["log_normalizer"])
    assert "`x`" in laplace.attrs["evidence_note"]
    assert "`proper`" not in laplace.attrs["evidence_note"]
