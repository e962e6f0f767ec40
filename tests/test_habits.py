from unittest import mock

import numpy as np
import pymc as pm
import pytest
import xarray as xr

from pymc_laplace import fit_laplace
from tests.helpers import fit, logistic_model


def many_outcomes():
    rng = np.random.default_rng(0)
    with pm.Model(coords={"row": list("abcde"), "part": range(3)}) as model:
        mean, is_high = pm.Normal("mean"), pm.Bernoulli("is_high", 0.5, dims="row")
        pm.Normal("table", mean + is_high[:, None], observed=rng.normal(size=(5, 3)), dims=("row", "part"))
        pm.Multinomial("counts", 6, pm.Dirichlet("shares", np.ones(3)), observed=[[1, 2, 3]] * 4)
        pm.Poisson("repeats", pm.math.exp(mean), observed=np.ones(500))
        pm.Normal("single", mean, observed=0.3)
    return model


def test_the_log_likelihood_is_pymcs():
    model = many_outcomes()
    result = fit(model, draws=10, idata_kwargs={"log_likelihood": True})
    options = {"extend_inferencedata": False, "progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    xr.testing.assert_allclose(
        result["log_likelihood"].to_dataset(), pm.compute_log_likelihood(result, model=model, **options)
    )
    assert fit(model, draws=10, log_likelihood=True, var_names=["shares"])["log_likelihood"]["table"].shape == (
        4,
        10,
        5,
        3,
    )
    assert "log_likelihood" not in fit(model, draws=10).children


def test_the_samplers_settings_reach_it():
    with mock.patch.object(pm, "sample", side_effect=KeyboardInterrupt) as sample, pytest.raises(KeyboardInterrupt):
        fit(logistic_model()[0], method="nuts", target_accept=0.9, tune=7, cores=1, return_inferencedata=True)
    assert {"target_accept": 0.9, "tune": 7, "cores": 1}.items() <= sample.call_args.kwargs.items()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tunes": 5}, "Did you mean `tune`"),
        ({"seed": 5}, "no argument `seed`"),
        ({"mp_ctx": "fork"}, "go in `nuts_kwargs`"),
        ({"return_inferencedata": False}, "always returns a DataTree"),
        ({"idata_kwargs": {"log_prior": True}}, "compute_log_prior"),
        ({"tune": 5, "nuts_kwargs": {"tune": 6}}, "given twice"),
        ({"log_likelihood": "yes"}, "True or False"),
    ],
)
def test_other_habits_are_pointed_to_their_equivalent(arguments, message):
    with pytest.raises(TypeError, match=message):
        fit(logistic_model()[0], **arguments)


def test_draws_by_position_are_pointed_out():
    with logistic_model()[0], pytest.raises(TypeError, match="`draws=`"):
        fit_laplace(1000)
