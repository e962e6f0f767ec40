"""Splines and Gaussian processes."""

import numpy as np
import pymc as pm
from scipy.interpolate import BSpline

from benchmarks.sweep.case import case


def curve(seed: int, rows: int) -> tuple[np.random.Generator, np.ndarray, np.ndarray]:
    """A generator, inputs between 0 and 10, and a smooth function of them."""
    rng = np.random.default_rng(seed)
    x = np.sort(rng.uniform(0, 10, rows))
    return rng, x, np.sin(x) + 0.4 * np.cos(2.2 * x)


def cubic_basis(x: np.ndarray, functions: int) -> np.ndarray:
    knots = np.pad(np.linspace(0, 10, functions - 2), 3, mode="edge")
    return BSpline.design_matrix(x, knots, 3).toarray()


@case("regression")
def regression_spline(scale: int) -> pm.Model:
    rng, x, f = curve(40, 800 * scale)
    with pm.Model() as model:
        mean = pm.Deterministic("mean", pm.math.dot(cubic_basis(x, 15), pm.Normal("weights", 0, 3, shape=15)))
        pm.Normal("y", mean, pm.Exponential("sigma", 1), observed=rng.normal(f, 0.5))
    return model


@case()
def penalised_spline(scale: int) -> pm.Model:
    rng, x, f = curve(41, 300 * scale)
    with pm.Model() as model:
        weights = pm.GaussianRandomWalk(
            "weights", sigma=pm.HalfNormal("tau", 1), init_dist=pm.Normal.dist(0, 2), shape=20
        )
        pm.Poisson("y", pm.math.exp(cubic_basis(x, 20) @ weights), observed=rng.poisson(np.exp(1 + f)))
    return model


def matern_kernel() -> pm.gp.cov.Covariance:
    """Add a kernel's amplitude and length scale to the enclosing model."""
    return pm.HalfNormal("eta", 1.5) ** 2 * pm.gp.cov.Matern52(1, ls=pm.InverseGamma("ell", 6, 8))


@case(time_growth=1_000, memory_growth=100)
def marginal_gp(scale: int) -> pm.Model:
    rng, x, f = curve(42, 40 * scale)
    with pm.Model() as model:
        gp = pm.gp.Marginal(cov_func=matern_kernel())
        gp.marginal_likelihood("y", X=x[:, None], y=rng.normal(f, 0.3), sigma=pm.HalfNormal("sigma", 1))
    return model


@case()
def hsgp(scale: int) -> pm.Model:
    rng, x, f = curve(43, 120 * scale)
    with pm.Model() as model:
        mean = pm.gp.HSGP(m=[25], c=1.5, cov_func=matern_kernel()).prior("f", X=x[:, None])
        pm.Normal("y", mean, pm.HalfNormal("sigma", 1), observed=rng.normal(f, 0.6))
    return model


@case()
def latent_gp_counts(scale: int) -> pm.Model:
    """A latent process over 15 sites, each visited several times."""
    rng, x, f = curve(44, 15)
    site = np.arange(45 * scale) % 15
    with pm.Model() as model:
        log_rate = pm.gp.Latent(cov_func=matern_kernel()).prior("f", X=x[:, None])
        pm.Poisson("y", pm.math.exp(log_rate[site]), observed=rng.poisson(np.exp(f[site])))
    return model
