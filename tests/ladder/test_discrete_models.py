"""Whole fits of models with discrete parameters, and what can be done with their results."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import special, stats

from pymc_laplace import Laplace, LaplaceError, compare, predict, validate
from tests.helpers import PYTHON_MODE, Grid, assert_evidence, assert_moments, draws_of, fit, midpoints

RNG = np.random.default_rng(0)
Y = np.append(RNG.normal(-3, 1, 25), RNG.normal(3, 1, 15))
QUIETLY = {"compile_kwargs": {"mode": PYTHON_MODE}, "progressbar": False}


@pytest.fixture(scope="module")
def mixture():
    with pm.Model(coords={"row": [f"r{row}" for row in range(40)]}) as model:
        mean, label = pm.Normal("mean", 0, 5, shape=2), pm.Bernoulli("label", 0.5, dims="row")
        pm.Normal("y", pm.Deterministic("own", mean[label], dims="row"), 1, observed=Y, dims="row")
    return model, fit(model)


def test_labels_follow_one_labelling_and_the_evidence_counts_both(mixture):
    _, result = mixture
    label, own, mean = (draws_of(result, name) for name in ("label", "own", "mean"))
    assert (result["posterior"]["label"].dtype, result["posterior"]["label"].dims[2:]) == (np.int64, ("row",))
    assert result["laplace"].attrs["relabellings"] == 2
    assert (mean.std(axis=0) < 0.4).all()
    np.testing.assert_array_equal(own, np.take_along_axis(mean, label, axis=1))

    def log_density(a, b):
        rows = np.logaddexp(*(stats.norm.logpdf(Y, m[..., None]) for m in (a, b))) - np.log(2)
        return rows.sum(axis=-1) + stats.norm.logpdf(a, 0, 5) + stats.norm.logpdf(b, 0, 5)

    assert_evidence(result, Grid(log_density, *[midpoints(-5, 5, 120)] * 2).log_evidence)


def test_the_result_serves_pymc_and_our_own_calls(mixture, tmp_path):
    model, result = mixture
    few = result.isel(draw=slice(20))
    own = draws_of(few, "own")
    pointwise = pm.compute_log_likelihood(few, model=model, extend_inferencedata=False, **QUIETLY)["y"].values
    np.testing.assert_allclose(pointwise.reshape(own.shape), stats.norm.logpdf(Y, own))
    simulated = pm.sample_posterior_predictive(few, model=model, random_seed=0, **QUIETLY)["posterior_predictive"]["y"]
    assert (simulated.values.reshape(own.shape) - own).std() == pytest.approx(1, abs=0.06)
    np.testing.assert_allclose(predict(result, "y", model=model)["mean"], draws_of(result, "own").mean(axis=0))
    result.to_netcdf(tmp_path / "saved.nc")
    with xr.open_datatree(tmp_path / "saved.nc") as saved:
        assert compare({"fresh": result, "saved": saved})["log_bayes_factor"].tolist() == [0, 0]


def test_validate_sees_through_swapped_labels_but_not_wrong_ones(mixture):
    model, result = mixture
    other = fit(model, random_seed=2)
    posterior = other["posterior"].to_dataset()
    swapped = posterior.assign(mean=posterior["mean"].copy(data=posterior["mean"].values[..., ::-1]))
    other["posterior"] = swapped.assign(label=1 - swapped["label"])
    assert "fail" not in set(validate(result, other, model=model)["verdict"])
    other["posterior"] = swapped.assign(label=swapped["label"].copy(data=RNG.integers(2, size=swapped["label"].shape)))
    assert "fail" in set(validate(result, other, model=model)["verdict"])


def test_a_model_without_continuous_parameters_is_exact():
    with pm.Model():
        rain = pm.Bernoulli("rain", 0.2)
        hose = pm.Bernoulli("hose", pt.switch(rain, 0.01, 0.4))
        pm.Bernoulli("wet", pt.as_tensor([[0, 0.9], [0.8, 0.99]])[rain, hose], observed=1)
        result = fit()
    rained = 0.2 * (0.99 * 0.8 + 0.01 * 0.99)
    assert float(result["laplace"]["log_evidence"]) == pytest.approx(np.log(rained + 0.8 * 0.4 * 0.9))
    assert draws_of(result, "rain").mean() == pytest.approx(rained / (rained + 0.8 * 0.4 * 0.9), abs=1e-3)


def test_rows_without_continuous_parameters_and_values_that_nothing_needs():
    with pm.Model():
        z = pm.Bernoulli("z", 0.3, shape=40)
        pm.Normal("y", z, 2, observed=Y)
        pm.Binomial("further", pm.Poisson("future", 1 + 4 * z[-1]), 0.5)
        result = fit()
    table = np.array([np.log(p) + stats.norm.logpdf(Y, k, 2) for k, p in enumerate([0.7, 0.3])])
    chance = special.softmax(table, axis=0)[1]
    assert_evidence(result, special.logsumexp(table, axis=0).sum())
    assert_moments(draws_of(result, "z"), chance, np.sqrt(chance * (1 - chance)))
    z, future, further = draws_of(result, "z")[:, -1], draws_of(result, "future"), draws_of(result, "further")
    assert future[z == 1].mean() == pytest.approx(5, abs=0.2)
    assert (further <= future).all()


def test_only_discrete_priors():
    with pm.Model():
        pm.Poisson("k", 4)
        assert_moments(draws_of(fit(), "k"), 4, 2)


def test_a_model_index_over_rows_that_are_summed():
    with pm.Model():
        has_flags, flag = pm.Bernoulli("has_flags", 0.5), pm.Bernoulli("flag", 0.1, shape=25)
        pm.Normal("y", pm.Normal("mean", 0, 5), 1 + has_flags * flag, observed=Y[:25])
        result = fit()
    mean = midpoints(-6, 0, 600)[:, None]
    plain, wide = (stats.norm.pdf(Y[:25], mean, sd) for sd in (1, 2))
    masses = [
        (rows.prod(axis=1) * stats.norm.pdf(mean[:, 0], 0, 5)).sum() / 200 for rows in (plain, 0.9 * plain + 0.1 * wide)
    ]
    assert result["laplace"].attrs["note"] == "Summed out `flag`. Enumerated `has_flags`."
    assert_evidence(result, np.log(sum(masses)))
    assert draws_of(result, "has_flags").mean() == pytest.approx(masses[1] / sum(masses), abs=0.02)


def test_a_count_far_beyond_its_first_window():
    with pm.Model():
        pm.Normal("y", pm.Geometric("n", 0.2) + pm.Normal("bias"), 1, observed=400)
        result = fit()
    n = np.arange(1, 1_000)
    log_masses = stats.geom.logpmf(n, 0.2) + stats.norm.logpdf(400, n, np.sqrt(2))
    assert_evidence(result, special.logsumexp(log_masses))
    assert_moments(draws_of(result, "n"), special.softmax(log_masses) @ n, np.sqrt(2))


def test_counts_for_each_row_keep_their_mode_at_zero():
    with pm.Model():
        pm.Normal("y", pm.ZeroInflatedPoisson("n", 0.9, 400, shape=4), 150, observed=[200, 200, 200, 200])
        result = fit()
    n = np.arange(1_000)
    masses = (0.9 * stats.poisson.pmf(n, 400) + 0.1 * (n == 0)) * stats.norm.pdf(200, n, 150)
    assert_evidence(result, 4 * np.log(masses.sum()))
    assert (draws_of(result, "n") == 0).mean() == pytest.approx(masses[0] / masses.sum(), abs=0.01)


def test_a_second_change_point_bounded_by_the_first():
    time = np.arange(12)
    with pm.Model():
        first = pm.DiscreteUniform("first", 0, 11)
        is_inside = (time >= first) & (time <= pm.DiscreteUniform("second", first, 11))
        pm.Normal("y", pm.Normal("jump", 0, 3) * is_inside, 1, observed=Y[20:32] / 2)
        result = fit()
    pairs = [(a, b, (time >= a) & (time <= b)) for a in time for b in range(a, 12)]
    logs = [
        stats.multivariate_normal.logpdf(Y[20:32] / 2, cov=np.eye(12) + 9 * np.outer(x, x)) - np.log(12 * (12 - a))
        for a, _, x in pairs
    ]
    assert_evidence(result, special.logsumexp(logs))
    assert (draws_of(result, "first") <= draws_of(result, "second")).all()


def test_group_effects_are_still_integrated_out_beside_missing_predictors():
    rng, group = np.random.default_rng(1), np.arange(240) % 24
    x = (rng.random(240) < 0.5).astype(float)
    y = rng.normal(rng.normal(size=24)[group] + x)
    with pm.Model():
        filled = pm.Bernoulli("x", 0.5, observed=np.where(rng.random(240) < 0.1, np.nan, x))
        effect = pm.Normal("effect", 0, pm.HalfNormal("sd"), shape=24)
        pm.Normal("y", effect[group] + filled, 1, observed=y)
        assert fit()["laplace"].attrs["latent"] == "effect"


def test_refits_follow_the_data_and_may_leave_the_values_out():
    with pm.Model() as model:
        y, time = pm.Data("data", Y), np.arange(40)
        pm.Normal("y", pt.switch(time < pm.DiscreteUniform("k", 0, 40), -1, 1) * pm.HalfNormal("size", 5), observed=y)
    laplace = Laplace(model)
    assert np.median(draws_of(laplace.fit(random_seed=0), "k")) == 25
    pm.set_data({"data": -Y[::-1]}, model)
    assert np.median(draws_of(laplace.fit(random_seed=0), "k")) == 15
    assert list(laplace.fit(var_names=["size"], draws=5)["posterior"].data_vars) == ["size"]


def coupled():
    with pm.Model() as model:
        pm.Normal("y", pm.Bernoulli("z", 0.5, shape=20).sum() + pm.Normal("bias", 0, 2), 3, observed=14)
    return model


def test_too_many_configurations_are_named():
    with pytest.raises(LaplaceError, match="`z` can take over 100,000 configurations"):
        fit(coupled())


@pytest.mark.filterwarnings("ignore")
def test_too_many_configurations_go_to_pymcs_own_steps():
    options = {"tune": 100, "cores": 1, "compile_kwargs": {"mode": PYTHON_MODE}}
    result = fit(coupled(), fallback="nuts", draws=150, chains=2, nuts_kwargs=options)
    attrs, total = result["laplace"].attrs, draws_of(result, "z").sum(axis=1)
    assert (attrs["method"], attrs["passed"]) == ("nuts", 0)
    assert "own step methods, because `z`" in attrs["note"]
    assert "effective sample size" in attrs["failure"]
    assert total.mean() == pytest.approx(10 + 4 * 5 / 18, abs=0.6)
