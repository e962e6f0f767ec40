"""The interpolant of the hyperparameters' density, against its closed form."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from pymc_laplace.methods.nested.exploration import explore
from pymc_laplace.methods.nested.peak import find_peak
from tests.helpers import Grid, marginal_of, midpoints


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("replicates", [1, 4], ids=["variances trade off", "both are identified"])
def test_two_scales(replicates, seed):
    rng = np.random.default_rng(seed)
    y = rng.normal(rng.normal(size=150), size=(replicates, 150))
    with pm.Model() as model:
        pm.Normal(
            "y", pm.Normal("u", 0, pm.HalfNormal("between", 2), shape=150), pm.HalfNormal("within", 2), observed=y
        )

    def log_density(a, b):
        between, within = np.exp(2 * a), np.exp(2 * b)
        total = within + replicates * between
        squares = replicates * (y.mean(axis=0) ** 2).sum() / total + ((y - y.mean(axis=0)) ** 2).sum() / within
        logs = 150 * np.log(total) + 150 * (replicates - 1) * np.log(within) + y.size * np.log(2 * np.pi)
        return sum(stats.halfnorm.logpdf(np.exp(s), 0, 2) + s for s in (a, b)) - (squares + logs) / 2

    surrogate = explore(find_peak(marginal_of(model, "u"), np.zeros(2)), rng).surrogate
    axes = [midpoints(-9, 1, 300)] * 2
    truth = Grid(log_density, *axes)
    found = Grid(lambda a, b: surrogate.logp(np.column_stack([a.ravel(), b.ravel()])).reshape(a.shape), *axes)
    assert found.log_evidence == pytest.approx(truth.log_evidence, abs=0.05)
    for scale in np.exp(truth.mesh):
        (mean, sd), (true_mean, true_sd) = found.moments(scale), truth.moments(scale)
        assert (mean, sd) == pytest.approx((true_mean, true_sd), abs=0.05 * true_sd)
