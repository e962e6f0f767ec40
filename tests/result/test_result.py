"""The result behaves like `pm.sample`'s, and its `laplace` group holds the textbook's quantities."""

import datetime
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import optimize, sparse, special, stats

from pymc_laplace import Laplace, LaplaceError, compare, fit_laplace, predict
from pymc_laplace.support import progress
from tests.helpers import draws_of, eight_schools, fit, linear_gaussian, logistic_model

DAYS = pd.date_range("2020-01-01", periods=3)


@pytest.fixture(scope="module")
def labelled():
    with pm.Model(coords={"day": DAYS, "site": ["north", "south"], "year": [2019, 2020]}) as model:
        level = pm.Normal("level", dims=("day", "site"))
        sigma = pm.HalfNormal("sigma")
        pm.Dirichlet("share", [5.0, 5], dims="year")
        mean = pm.Deterministic("mean", (level + pm.Data("offset", [0.0, 10], dims="site")).T, dims=("site", "day"))
        pm.Deterministic("is_high", level[0, 0] > 0)
        pm.Deterministic("highest", level.argmax())
        pm.Deterministic("fixed", pm.math.ones(2))
        pm.Normal("y", mean, 1 + sigma, observed=[[0.0, 1, 2], [10, 9, 8]], dims=("site", "day"))
    return model, fit(model, draws=200, chains=3)


@pytest.fixture(scope="module")
def logistic():
    model, x, y = logistic_model()
    with pytest.warns(UserWarning, match="accuracy check"):
        return model, np.column_stack([np.ones(len(x)), x]), y, fit(model, method="gaussian", fallback="warn")


def test_groups_dims_and_coords(labelled):
    result = labelled[1]
    groups = {"posterior", "sample_stats", "observed_data", "constant_data", "laplace_mode", "laplace"}
    assert set(result.children) == groups
    assert dict(result["posterior"]["mean"].sizes) == {"chain": 3, "draw": 200, "site": 2, "day": 3}
    assert result["posterior"]["level"].sel(day="2020-01-02", site="south").shape == (3, 200)
    assert result["observed_data"]["y"].sel(site="south", day=DAYS[2]) == 8
    assert result["constant_data"]["offset"].sel(site="south") == 10
    assert result["laplace_mode"]["level"].dims == ("day", "site")
    assert result["laplace_mode"]["share"].sel(year=2020) == pytest.approx(0.5, abs=1e-3)


def test_deterministics_follow_the_draws_and_keep_their_types(labelled):
    result = labelled[1]
    level = draws_of(result, "level")
    np.testing.assert_allclose(draws_of(result, "mean"), np.add(level, [0, 10]).mT)
    np.testing.assert_array_equal(draws_of(result, "is_high"), level[:, 0, 0] > 0, strict=True)
    np.testing.assert_array_equal(draws_of(result, "highest"), level.reshape(-1, 6).argmax(axis=1), strict=True)
    np.testing.assert_array_equal(draws_of(result, "fixed"), np.ones((600, 2)))
    assert all(variable.values.flags.writeable for variable in result["posterior"].data_vars.values())


def test_var_names(labelled):
    assert list(fit(labelled[0], var_names=["mean"], draws=10)["posterior"].data_vars) == ["mean"]


def test_no_stored_variables_still_gives_the_evidence():
    assert np.isfinite(fit(logistic_model()[0], var_names=[])["laplace"]["log_evidence"])


@pytest.mark.parametrize("build", [lambda: logistic_model()[0], lambda: eight_schools(True)], ids=["flat", "nested"])
def test_one_draw(build):
    assert dict(fit(build(), draws=1, chains=1)["posterior"].sizes).items() >= {"chain": 1, "draw": 1}.items()


def test_textbook_fields(logistic):
    _, design, y, result = logistic
    laplace = result["laplace"]
    mode = optimize.root(lambda w: design.T @ (y - special.expit(design @ w)) - w / 4, np.zeros(3)).x
    p = special.expit(design @ mode)
    precision = np.eye(3) / 4 + design.T * p * (1 - p) @ design
    likelihood = stats.bernoulli.logpmf(y, p).sum()
    occam = stats.norm.logpdf(mode, 0, 2).sum() + 1.5 * np.log(2 * np.pi) - np.linalg.slogdet(precision)[1] / 2
    expected = {
        "mode": mode,
        "covariance": np.linalg.inv(precision),
        "log_likelihood": likelihood,
        "log_occam_factor": occam,
        "log_evidence_gaussian": likelihood + occam,
        "log_evidence": likelihood + occam,
        "log_normalizer": likelihood + occam,
        "log_evidence_se": np.nan,
        "bic": -2 * likelihood + 3 * np.log(60),
        "aic": -2 * likelihood + 6,
    }
    for name, value in expected.items():
        np.testing.assert_allclose(laplace[name], value, atol=1e-5, err_msg=name)
    assert list(laplace["parameter"].values) == ["intercept", "slope[age]", "slope[dose]"]


def test_lp_and_logq(logistic):
    _, design, y, result = logistic
    w = np.column_stack([draws_of(result, "intercept"), draws_of(result, "slope")])
    lp = stats.bernoulli.logpmf(y, special.expit(w @ design.T)).sum(axis=1) + stats.norm.logpdf(w, 0, 2).sum(axis=1)
    logq = stats.multivariate_normal(result["laplace"]["mode"], result["laplace"]["covariance"]).logpdf(w)
    np.testing.assert_allclose(result["sample_stats"]["lp"].values.ravel(), lp)
    np.testing.assert_allclose(result["sample_stats"]["logq"].values.ravel(), logq)


def test_lp_of_a_nested_fit():
    model = eight_schools(True)
    result, laplace = fit(model, draws=5), Laplace(model)
    points = np.column_stack([draws_of(result, "mu"), np.log(draws_of(result, "tau")), draws_of(result, "theta")])
    np.testing.assert_allclose(result["sample_stats"]["lp"].values.ravel(), list(map(laplace.logp, points)))


def test_lp_is_left_out_when_it_would_be_costly():
    with pm.Model():
        pm.Normal("y", pm.Normal("mu"), observed=np.linspace(0, 1, 30_000))
        assert "lp" not in fit()["sample_stats"]
        assert "lp" in fit(draws=10)["sample_stats"]
        assert {"lp", "logq"} == set(fit(draws=300, store_lp=True)["sample_stats"].data_vars)
        assert not fit(draws=10, store_lp=False)["sample_stats"].data_vars
        with pytest.raises(TypeError, match="store_lp"):
            fit(store_lp="yes")


def test_bic_counts_the_rows_of_a_multinomial():
    with pm.Model():
        pm.Multinomial("y", 60, pm.Dirichlet("p", np.ones(3)), observed=[[10, 20, 30]] * 5)
        laplace = fit()["laplace"]
    assert float(laplace["bic"] + 2 * laplace["log_likelihood"]) == pytest.approx(2 * np.log(5))


def test_potential_counts_as_likelihood():
    with pm.Model():
        pm.Potential("data", pm.logp(pm.Normal.dist(pm.Normal("mu")), 2.0))
        laplace = fit()["laplace"]
    assert float(laplace["log_evidence"]) == pytest.approx(stats.norm.logpdf(2, 0, np.sqrt(2)))
    assert float(laplace["log_likelihood"]) == pytest.approx(stats.norm.logpdf(1))
    assert np.isnan(laplace["bic"])


def test_linear_regression_is_exact():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(20, 4)), rng.normal(size=20)
    with pm.Model():
        pm.Normal("y", x @ pm.Normal("w", 0, 2, shape=4), 0.5, observed=y)
        laplace = fit()["laplace"]
    truths = linear_gaussian(x, 4 * np.eye(4), 0.5, y)
    for name, truth in zip(("mode", "covariance", "log_evidence"), truths, strict=True):
        np.testing.assert_allclose(laplace[name], truth, atol=1e-8)


def test_sparse_precision_stands_in_for_a_large_covariance():
    with pm.Model():
        pm.Normal("y", pm.GaussianRandomWalk("x", init_dist=pm.Normal.dist(), shape=2001), observed=np.ones(2001))
        laplace = fit(draws=10)["laplace"]
    assert "covariance" not in laplace
    places = laplace["precision_row"].values, laplace["precision_column"].values
    steps = sparse.eye_array(2001) - sparse.eye_array(2001, k=-1)
    error = sparse.coo_array((laplace["precision"].values, places)) - steps.T @ steps - sparse.eye_array(2001)
    assert abs(error).max() < 1e-9


def test_mode_serves_as_initvals(labelled):
    model, first = labelled
    again = fit(model, initvals=first["laplace_mode"], draws=10)
    xr.testing.assert_allclose(again["laplace_mode"].dataset, first["laplace_mode"].dataset, atol=1e-2)


def test_arviz_and_pymc_accept_the_result():
    model = logistic_model()[0]
    result, fast = fit(model, draws=200), {"progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    summary = az.summary(result, round_to="none")
    assert list(summary.index) == ["intercept", "slope[age]", "slope[dose]"]
    assert (summary["ess_bulk"] > 400).all() and (summary["r_hat"] < 1.02).all()
    pm.compute_log_likelihood(result, model=model, **fast)
    assert 2 < az.loo(result).p < 4
    predicted = pm.sample_posterior_predictive(result, model, random_seed=0, **fast)["posterior_predictive"]["y"]
    assert float(predicted.mean()) == pytest.approx(float(result["observed_data"]["y"].mean()), abs=0.03)
    assert len(az.plot_dist(result, backend="none").viz["plot"]) == 2


@pytest.mark.parametrize("build", [lambda: logistic_model()[0], lambda: eight_schools(True)], ids=["flat", "nested"])
def test_the_seed_decides_the_draws(build):
    first, again, other = (fit(build(), draws=50, random_seed=seed) for seed in (3, np.random.default_rng(3), 4))
    assert first.equals(again)
    assert not first["posterior"].equals(other["posterior"])


@pytest.mark.filterwarnings("error")
def test_progress_shows_only_once_the_work_is_long(capfd, monkeypatch):
    model = logistic_model()[0]
    for patience, is_asked_for in ((1e6, True), (0, False), (0, True)):
        monkeypatch.setattr(progress, "PATIENCE", patience)
        fit_laplace(model, random_seed=0, progressbar=is_asked_for)
        assert ("Laplace fit" in capfd.readouterr().out) == (is_asked_for and not patience)


@pytest.mark.parametrize("engine", ["h5netcdf", "zarr"])
@pytest.mark.parametrize("kind", ["labelled", "logistic"])
def test_round_trip(kind, engine, request, tmp_path):
    result, path = request.getfixturevalue(kind)[-1], tmp_path / "result"
    result.to_zarr(path) if engine == "zarr" else result.to_netcdf(path, engine=engine)
    with xr.open_datatree(path, engine=engine) as opened:
        xr.testing.assert_identical(opened.load(), result)


LABELS = {
    "dates": list(DAYS.date),
    "zoned": DAYS.tz_localize("Europe/Paris"),
    "periods": DAYS.to_period("D"),
    "intervals": pd.cut([1, 5, 9], 3).categories,
    "times": [datetime.time(hour) for hour in (6, 12, 18)],
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels_keep_their_type_and_are_saved_as_text(kind, tmp_path):
    labels = LABELS[kind]
    with pm.Model(coords={"when": labels}) as model:
        pm.Normal("y", pm.Normal("level", [0, 10, 20], dims="when"), observed=[0, 10, 20], dims="when")
        result = fit(draws=50)
    assert list(result["posterior"]["when"].values) == list(labels)
    assert result["observed_data"]["y"].sel(when=labels[1]) == 10
    assert len(az.summary(result)) == 3
    result.isel(when=[2, 0, 1]).to_netcdf(tmp_path / "netcdf", engine="h5netcdf")
    result.to_zarr(tmp_path / "zarr")
    for name, engine in (("netcdf", "h5netcdf"), ("zarr", "zarr")):
        with xr.open_datatree(tmp_path / name, engine=engine) as saved:
            assert saved["observed_data"]["y"].sel(when=str(labels[1])) == 10
            found = predict(saved, "y", model=model, method="draws")["mean"]
        xr.testing.assert_allclose(found, result["posterior"]["level"].mean(("chain", "draw")))


@pytest.mark.parametrize("name", ["chain", "draw"])
def test_a_stored_variable_cannot_be_named_as_a_sample_dim(name):
    with pm.Model():
        pm.Normal("y", pm.Normal(name) + pm.Normal("other"), observed=1)
        assert list(fit(var_names=["other"], draws=5)["posterior"].data_vars) == ["other"]
        pm.Potential("never evaluated", pm.math.constant(np.nan))
        with pytest.raises(LaplaceError, match=f"`{name}`.*Rename"):
            fit()


def test_a_dim_that_cannot_be_stored_is_refused():
    with pm.Model(coords={"m/s": [1, 2]}), pytest.raises(LaplaceError, match=r"`m/s`.*slash"):
        pm.Normal("x", dims="m/s")
        fit()


def test_axes_that_would_clash_get_names_of_their_own(caplog):
    with pm.Model(coords={"day": DAYS}):
        level = pm.Normal("level", dims="day")
        pm.Deterministic("change", level[1:] - level[:-1], dims="day")
        pm.Normal("change_dim_0")
        posterior = fit(draws=5, var_names=["change", "level", "change_dim_0"])["posterior"]
    assert (posterior["level"].dims[2:], posterior["change"].dims[2:]) == (("day",), ("change_dim_0_",))
    np.testing.assert_allclose(posterior["change"], posterior["level"].diff("day"))
    assert "`change` has length 2 along 'day'" in caplog.text


def test_saved_file_of_format_version_1():
    with xr.open_datatree(Path(__file__).parents[1] / "data" / "format_1.nc", engine="h5netcdf") as opened:
        saved = opened.load()
    fresh = fit(logistic_model()[0], draws=5, chains=2)
    assert saved["laplace"].attrs["format_version"] == fresh["laplace"].attrs["format_version"] == 1
    for name, group in saved.children.items():
        assert all(fresh[name][key].dims == variable.dims for key, variable in group.data_vars.items() if key != "logq")
    for name in ("mode", "covariance", "log_evidence_gaussian", "bic", "aic"):
        xr.testing.assert_allclose(saved["laplace"][name], fresh["laplace"][name], atol=1e-4)
    assert saved["laplace"].attrs["fingerprint"] == fresh["laplace"].attrs["fingerprint"]
    np.testing.assert_allclose(compare({"saved": saved, "fresh": fresh})["probability"], 0.5, atol=0.02)
