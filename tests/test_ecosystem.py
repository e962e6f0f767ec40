import arviz as az
import numpy as np
import pymc as pm
import pytest

from pymc_laplace import validate
from tests.helpers import fit, logistic_model

QUICK = {"tune": 300, "chains": 4, "cores": 1, "random_seed": 1, "progressbar": False}


@pytest.fixture(scope="module")
def runs():
    """A model, its fit, and NUTS started from the fit by the documented line."""
    with logistic_model()[0] as model:
        idata = fit(draws=4000)
        return model, idata, pm.sample(4000, initvals={k: v.values for k, v in idata["laplace_mode"].items()}, **QUICK)


def test_result_starts_pm_sample(runs):
    model, idata, sampled = runs
    assert set(validate(idata, sampled, model=model)["verdict"]) == {"pass"}


def test_loo_agrees_with_nuts(runs):
    model, *results = runs
    ours, theirs = (
        az.loo(pm.compute_log_likelihood(result.copy(), model=model, progressbar=False), pointwise=True)
        for result in results
    )
    assert ours.elpd == pytest.approx(theirs.elpd, abs=0.3)
    np.testing.assert_allclose(ours.elpd_i, theirs.elpd_i, atol=0.06)
