import gc
import pickle

import numpy as np
import psutil
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats

from pymc_laplace import Laplace
from pymc_laplace.density.density import Density
from tests.helpers import differences, draws_of, fit, pymc_logp

OPTIONS = {"random_seed": 1, "progressbar": False, "fallback": "raise"}


def make_data(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 2))
    return {"x": x, "outcome": rng.normal(x @ [4.0, -2.0], 0.3)}


def regression(data):
    with pm.Model(coords={"predictor": ["age", "dose"]}) as model:
        mean = pm.Data("x", data["x"]) @ pm.Normal("slope", 0, 5, dims="predictor")
        pm.Normal("y", mean, pm.HalfNormal("sd"), observed=pm.Data("outcome", data["outcome"]), shape=mean.shape)
    return model


def assert_same_fit(found, expected):
    for name, tolerance in {"mode": 1e-4, "covariance": 1e-6, "log_evidence": 0.05, "bic": 1e-3}.items():
        np.testing.assert_allclose(found["laplace"][name], expected["laplace"][name], atol=tolerance, err_msg=name)
    xr.testing.assert_equal(found["observed_data"].to_dataset(), expected["observed_data"].to_dataset())


def test_first_fit_is_fit_laplace():
    model = regression(make_data(50))
    xr.testing.assert_equal(Laplace(model).fit(**OPTIONS), fit(model))


@pytest.mark.parametrize("rows", [50, 20, 300])
def test_refit_follows_set_data(rows):
    with regression(make_data(50)):
        laplace = Laplace()
        first = laplace.fit(**OPTIONS)
        kept = first.copy(deep=True)
        pm.set_data(make_data(rows, seed=1))
    assert_same_fit(laplace.fit(**OPTIONS), fit(regression(make_data(rows, seed=1))))
    xr.testing.assert_identical(first, kept)


@pytest.mark.parametrize("hold", [lambda x: x, lambda x: pm.Data("x", x).get_value(borrow=True)], ids=["array", "Data"])
def test_refit_follows_an_edit_in_place(hold):
    with pm.Model() as model:
        values = hold(np.array([1.0, 2.0]))
        pm.Normal("y", pm.Normal("slope") * model.named_vars.get("x", values), observed=[2.0, 4.0])
        laplace = Laplace()
    assert laplace.fit(**OPTIONS)["laplace"]["mode"].item() == pytest.approx(10 / 6)
    values[0] = -3
    assert laplace.logp([1.0]) == pytest.approx(stats.norm.logpdf([1, 5, 2]).sum())
    assert laplace.fit(**OPTIONS)["laplace"]["mode"].item() == pytest.approx(2 / 14)


def test_refit_starts_afresh_where_the_last_mode_is_of_no_use():
    """The new support is too small and too far away for a search to find."""
    with pm.Model() as model:
        centre = pm.Data("centre", 1e3)
        x = pm.Normal("x", centre, 0.01)
        pm.Potential("support", pm.math.switch(abs(x - centre) < 0.1, 0, -np.inf))
        laplace = Laplace()
    laplace.fit(**OPTIONS)
    pm.set_data({"centre": -7654.3}, model)
    xr.testing.assert_equal(laplace.fit(**OPTIONS), fit(model))


def test_refit_follows_a_new_number_of_parameters():
    with pm.Model():
        y = pm.Data("outcome", [2.0, 4.0])
        pm.Normal("y", pm.Normal("mu", shape=y.shape), observed=y)
        laplace = Laplace()
        laplace.fit(**OPTIONS)
        pm.set_data({"outcome": [2.0, -4.0, 6.0]})
    np.testing.assert_allclose(laplace.fit(**OPTIONS)["laplace"]["mode"], [1, -2, 3], atol=1e-6)


@pytest.mark.parametrize("carry", [lambda laplace: laplace, lambda laplace: pickle.loads(pickle.dumps(laplace))])
def test_refit_starts_from_the_last_mode(monkeypatch, carry):
    laplace = Laplace(regression(make_data(50)))
    mode = laplace.fit(**OPTIONS)["laplace"]["mode"].values
    visited, logp_grad = [], Density.logp_grad
    monkeypatch.setattr(Density, "logp_grad", lambda self, at: visited.append(at[0].copy()) or logp_grad(self, at))
    carry(laplace).fit(**OPTIONS)
    np.testing.assert_allclose(visited[0], mode, atol=1e-4)


def test_derivatives_match_pymc_on_the_current_data():
    model, point = regression(make_data(50)), np.array([3.0, -1.0, 0.2])
    laplace = Laplace(model)
    before = laplace.logp(point)
    pm.set_data(make_data(20, seed=1), model=model)
    logp, _ = pymc_logp(model)
    assert laplace.parameters == ["slope[age]", "slope[dose]", "sd_log__"]
    assert before != laplace.logp(point) == pytest.approx(logp(point))
    np.testing.assert_allclose(laplace.grad(point), differences(logp, point), rtol=1e-6)
    np.testing.assert_allclose(laplace.hessian(point), differences(laplace.grad, point), rtol=1e-6)


@pytest.mark.parametrize("method", ["logp", "grad", "hessian"])
def test_point_of_the_wrong_length_is_refused(method):
    with pytest.raises(ValueError, match=r"shape \(3,\)"):
        getattr(Laplace(regression(make_data(10))), method)([0.0, 0.0])


def test_unpickled_copy_has_its_own_data():
    laplace = Laplace(regression(make_data(50)))
    original = laplace.fit(**OPTIONS)
    copy = pickle.loads(pickle.dumps(laplace))
    pm.set_data(make_data(30, seed=1), model=copy.model)
    assert_same_fit(copy.fit(**OPTIONS), fit(regression(make_data(30, seed=1))))
    assert_same_fit(laplace.fit(**OPTIONS), original)


def test_cross_validation_on_a_dask_cluster():
    distributed = pytest.importorskip("dask.distributed")
    data, folds = make_data(90), np.arange(90) % 3

    def fit_without(fold, laplace, options=OPTIONS):
        pm.set_data({name: values[folds != fold] for name, values in data.items()}, model=laplace.model)
        return laplace.fit(**options)

    def held_out_score(fold, result):
        predicted = stats.norm(draws_of(result, "slope") @ data["x"][folds == fold].T, draws_of(result, "sd")[:, None])
        return special.logsumexp(predicted.logpdf(data["outcome"][folds == fold]), axis=0, b=1 / 4000).sum()

    laplace = Laplace(regression(data))
    private = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, **private) as cluster,
        distributed.Client(cluster) as client,
    ):
        remote = client.gather(client.map(fit_without, range(3), laplace=laplace))
    assert laplace.model["x"].get_value().shape == (90, 2)
    for fold, result in enumerate(remote):
        local = fit_without(fold, laplace)
        assert_same_fit(result, local)
        assert held_out_score(fold, result) == pytest.approx(held_out_score(fold, local), abs=0.3)


def test_many_refits_do_not_grow_memory():
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("level"), observed=pm.Data("values", np.zeros(10_000)))
    laplace = Laplace(model)

    def footprint_after(refits):
        for done in range(1, refits + 1):
            pm.set_data({"values": rng.normal(size=10_000)}, model=model)
            laplace.fit(draws=1, chains=1, method="gaussian", random_seed=1)
            if done % 50 == 0:  # a DataTree is a reference cycle, so discarded results wait for the collector
                gc.collect()
        return np.array([len(gc.get_objects()), psutil.Process().memory_info().rss / 1e6])

    before = footprint_after(50)
    np.testing.assert_array_less(footprint_after(250) - before, [250, 10])  # each fit's data alone are 0.08 MB
