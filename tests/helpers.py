"""A quiet fit, and the truths that results are held to."""

import numpy as np
import pymc as pm
import pytensor
from scipy import special, stats

from pymc_laplace import fit_laplace
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.graphs import ModelGraphs
from pymc_laplace.density.split import SplitModel
from pymc_laplace.linalg.dense import cholesky
from pymc_laplace.methods.gaussian.laplace import Gaussian
from pymc_laplace.methods.nested.marginal import Marginal

PYTHON_MODE = pytensor.compile.mode.Mode("py", "fast_compile")


def fit(model=None, **options):
    """Seeded, and never by NUTS unless asked: a Laplace method must pass its check."""
    return fit_laplace(model, **{"random_seed": 1, "progressbar": False, "fallback": "raise"} | options)


def draws_of(result, name):
    values = result["posterior"][name].values
    return values.reshape(-1, *values.shape[2:])


def assert_moments(draws, mean, sd):
    """The accuracy promise, plus three Monte Carlo errors of 4,000 draws."""
    np.testing.assert_allclose((draws.mean(axis=0) - mean) / sd, 0, atol=0.15, err_msg="mean")
    np.testing.assert_allclose(draws.std(axis=0) / sd, 1, atol=0.135, err_msg="sd")


def assert_evidence(result, truth):
    found, se = (float(result["laplace"][name]) for name in ("log_evidence", "log_evidence_se"))
    assert abs(found - truth) < 0.05 + 2 * np.nan_to_num(se), f"{found:.3f} ± {se:.3f}, against {truth:.3f}"
    assert not se > 0.1


class Grid:
    """Quadrature over evenly spaced axes. `log_density` takes their mesh."""

    def __init__(self, log_density, *axes):
        self.mesh = np.meshgrid(*axes, indexing="ij")
        values = log_density(*self.mesh)
        self.weights = special.softmax(values)
        self.log_evidence = special.logsumexp(values) + sum(np.log(axis[1] - axis[0]) for axis in axes)

    def moments(self, values):
        mean = (self.weights * values).sum()
        return mean, np.sqrt((self.weights * (values - mean) ** 2).sum())


def midpoints(low, high, count=2000):
    return low + (np.arange(count) + 0.5) * (high - low) / count


def linear_gaussian(design, prior_covariance, noise_sd, y):
    """The exact mean, covariance and log evidence of a regression with known noise."""
    marginal = design @ prior_covariance @ design.T + np.eye(len(y)) * noise_sd**2
    gain = np.linalg.solve(marginal, design @ prior_covariance).T
    covariance = prior_covariance - gain @ design @ prior_covariance
    return gain @ y, covariance, stats.multivariate_normal(cov=marginal).logpdf(y)


def pymc_logp(model):
    """PyMC's own log density as a function of the flat vector, and its starting point."""
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        start = model.initial_point(0)
    names = [value.name for value in model.value_vars]
    function = model.compile_logp(mode=PYTHON_MODE)
    ends = np.cumsum([start[name].size for name in names])[:-1]

    def logp(flat):
        parts = zip(names, np.split(flat, ends), strict=True)
        return float(
            function({name: part.reshape(start[name].shape).astype(start[name].dtype) for name, part in parts})
        )

    return logp, np.concatenate([start[name].ravel() for name in names]).astype(float)


def differences(function, point, step=1e-5):
    """Central differences along each axis, as rows."""
    return np.array([(function(point + d) - function(point - d)) / (2 * step) for d in step * np.eye(len(point))])


def logistic_model(rows=60, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 2))
    y = rng.binomial(1, special.expit(0.3 + x @ [1.0, -0.5]))
    with pm.Model(coords={"predictor": ["age", "dose"]}) as model:
        intercept = pm.Normal("intercept", 0, 2)
        slope = pm.Normal("slope", 0, 2, dims="predictor")
        pm.Bernoulli("y", logit_p=intercept + pm.Data("x", x) @ slope, observed=y)
    return model, x, y


SCHOOL_EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
SCHOOL_ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def eight_schools(centred):
    with pm.Model(coords={"school": list("ABCDEFGH")}) as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 5)
        if centred:
            theta = pm.Normal("theta", mu, tau, dims="school")
        else:
            theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", dims="school"), dims="school")
        pm.Normal("y", theta, SCHOOL_ERRORS, observed=SCHOOL_EFFECTS, dims="school")
    return model


def density_of(model):
    return BoundModel(ModelGraphs(model)).density


def gaussian(mean, covariance):
    return Gaussian(np.asarray(mean, float), cholesky(np.linalg.inv(covariance)))


def marginal_of(model, *latent):
    """The marginal of the hyperparameters, with the named variables integrated out."""
    bound = BoundModel(ModelGraphs(model))
    split = SplitModel(bound, [variable for variable in bound.space.variables if variable.name in latent])
    return Marginal.of(split, bound.start[split.latent_index])
