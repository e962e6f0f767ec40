"""Crossed effects by the polynomial factor, against the exact one."""

import pymc as pm
import pytest

from benchmarks.workloads import crossed_data
from pymc_laplace.linalg import crossed, sparse
from tests.helpers import assert_evidence, assert_moments, draws_of, fit


@pytest.mark.parametrize("is_binary", [False, True], ids=["normal, no hubs", "binary"])
def test_the_fit_is_that_by_exact_algebra(is_binary, monkeypatch):
    frame, made = crossed_data(310), []
    with pm.Model() as model:
        mean = sum(pm.Normal(f"by_{x}", 0, pm.HalfNormal(f"sd_{x}"), shape=310)[frame[x].to_numpy()] for x in "ab")
        if is_binary:
            pm.Bernoulli("y", logit_p=pm.Normal("intercept") + mean, observed=(frame["y"] > 0).to_numpy())
        else:
            pm.Normal("y", mean, 1.2, observed=frame["y"].to_numpy())
    exact, corner = fit(model, draws=4_000), crossed._corner
    monkeypatch.setattr(sparse, "_WORTH_ESTIMATES", 0)
    monkeypatch.setattr(crossed, "_corner", lambda *args: made.append(corner(*args)) or made[-1])
    result = fit(model, draws=2_000)
    assert any(made)
    assert result["laplace"].attrs["method"] == "nested"
    for name in result["posterior"].data_vars:
        truth = draws_of(exact, name)
        assert_moments(draws_of(result, name), truth.mean(axis=0), truth.std(axis=0))
    assert_evidence(result, float(exact["laplace"]["log_evidence"]))
