"""One statement of a prior, for the model and for its truth."""

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from benchmarks.calibration.references.quadrature import Priors
from benchmarks.calibration.truth import Distribution

# From the arguments of SciPy's distribution, in its order, to PyMC's. A location that PyMC lacks must be 0.
_IN_PYMC = {
    "beta": lambda name, a, b: pm.Beta(name, a, b),
    "expon": lambda name, _, scale: pm.Exponential(name, scale=scale),
    "gamma": lambda name, shape, _, scale: pm.Gamma(name, shape, 1 / scale),
    "halfcauchy": lambda name, _, scale: pm.HalfCauchy(name, scale),
    "halfnorm": lambda name, _, scale: pm.HalfNormal(name, scale),
    "invgamma": lambda name, shape, _, scale: pm.InverseGamma(name, shape, scale),
    "lognorm": lambda name, sd, _, median: pm.LogNormal(name, np.log(median), sd),
    "norm": lambda name, mean, sd: pm.Normal(name, mean, sd),
    "pareto": lambda name, shape, _, least: pm.Pareto(name, shape, least),
    "t": lambda name, nu, mean, scale: pm.StudentT(name, nu=nu, mu=mean, sigma=scale),
    "uniform": lambda name, lower, width: pm.Uniform(name, lower, lower + width),
}


def declare(name: str, prior: Distribution) -> TensorVariable:
    """A variable of the enclosing model."""
    return _IN_PYMC[prior.dist.name](name, *prior.args)


def declare_all(priors: Priors) -> dict[str, TensorVariable]:
    return {name: declare(name, prior) for name, prior in priors.items()}
