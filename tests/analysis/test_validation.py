import logging

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

from pymc_laplace import LaplaceWarning, validate
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.dispersal import dispersed_starts
from pymc_laplace.density.graphs import ModelGraphs
from tests.helpers import fit, logistic_model

QUICK = {"draws": 1000, "tune": 300, "cores": 1, "progressbar": False}
SHAPE = (4, 1000)
MEANS, SDS = np.array([0.0, 10.0]), np.array([1.0, 3.0])


def gaussian_model(observed=0.5):
    with pm.Model(coords={"side": ["left", "right"]}) as model:
        pm.Deterministic("total", pm.Normal("x", MEANS, SDS, dims="side").sum())
        pm.Normal("y", pm.Normal("level"), observed=observed)
    return model


def run_of(**draws):
    arrays = {name: (["chain", "draw", "side"][: values.ndim], values) for name, values in draws.items()}
    return xr.DataTree.from_dict({"posterior": xr.Dataset(arrays, attrs={"sampling_time": 7.0})})


def exact_run(shift=0.0, scale=1.0):
    rng = np.random.default_rng(0)
    x = rng.normal(MEANS + shift * SDS, SDS * scale, (*SHAPE, 2))
    return run_of(x=x, total=x.sum(axis=-1), level=rng.normal(0.25, np.sqrt(0.5), SHAPE))


@pytest.fixture(scope="module")
def result():
    return fit(gaussian_model())


def test_own_nuts_run_confirms_a_good_fit():
    with logistic_model()[0]:
        result = fit()
        table = validate(result, random_seed=1, nuts_kwargs=QUICK)
    assert table["verdict"].to_dict() == dict.fromkeys(["intercept", "slope[age]", "slope[dose]"], "pass")
    assert table.attrs["reference_converged"]
    assert table.attrs["fit_time"] == result["posterior"].attrs["sampling_time"]


def test_own_nuts_run_exposes_a_missed_mode():
    with pm.Model():
        pm.Normal("y", abs(pm.Normal("x", 0, 10, initval=8)), 0.5, observed=8.0)
        result = fit()
        result["posterior"]["x"] = abs(result["posterior"]["x"])
        with pytest.warns(LaplaceWarning, match="R-hat"):
            table = validate(result, random_seed=1, nuts_kwargs=QUICK | {"draws": 200})
    assert table.loc["x", "reference_mean"] == pytest.approx(0, abs=0.5)
    assert table.loc["x", "verdict"] == "fail"


def test_starts_are_dispersed_yet_usable():
    with pm.Model() as model:
        pm.Flat("free")
        pm.Gamma("precision", 0.001, 0.001)
        pm.Poisson("y", pm.math.exp(pm.Normal("rate", 0, 1000)), observed=[3, 5])
    bound = BoundModel(ModelGraphs(model))
    starts = dispersed_starts(bound, 4, np.random.default_rng(0))
    assert ((starts[:, [0, 2]] > 0).sum(axis=0) == 2).all()
    assert (np.abs(starts[:, 1]) <= 10.01).all()
    assert (bound.density.logp(starts) > -1e5).all()


def test_errors_are_signed_and_in_reference_sds(result):
    table = validate(result, exact_run(shift=np.array([0, 1]), scale=np.array([1, 2])))
    assert table["verdict"].to_dict() == {"x[left]": "pass", "x[right]": "fail", "level": "pass"}
    tail = stats.norm.ppf(0.95)
    errors = table.loc["x[right]", ["mean_error", "sd_error", "q05_error", "q95_error"]].astype(float)
    np.testing.assert_allclose(errors, [-0.5, -0.5, (tail - 1) / 2, (-tail - 1) / 2], atol=0.08)
    moments = table.loc["x[right]", ["mean", "reference_mean", "sd", "reference_sd"]].astype(float)
    np.testing.assert_allclose(moments, [10, 13, 3, 6], rtol=0.05)


def test_monte_carlo_error_respects_the_effective_size(result):
    resampled = result.copy()
    resampled["laplace"]["ess"] = 200.0
    np.testing.assert_allclose(validate(result, exact_run())["mean_mcse"], np.sqrt(2 / 4000), rtol=0.15)
    np.testing.assert_allclose(validate(resampled, exact_run())["mean_mcse"], np.sqrt(1 / 200 + 1 / 4000), rtol=0.1)


def test_few_draws_are_inconclusive():
    assert set(validate(fit(gaussian_model(), draws=10), exact_run())["verdict"]) == {"inconclusive"}


@pytest.mark.parametrize("draws", [20, 50, 200, 1000])
def test_an_error_beyond_its_limit_does_not_pass(result, draws):
    rng, verdicts = np.random.default_rng(draws), []
    for _ in range(10):
        wrong = result.copy()
        x = rng.normal(MEANS + [0, 0.15] * SDS, [0.8, 1] * SDS, (4, draws, 2))
        wrong["posterior"] = run_of(x=x)["posterior"]
        verdicts += list(validate(wrong, exact_run())["verdict"])
    assert "pass" not in verdicts
    assert draws < 1000 or set(verdicts[::2]) == {"fail"}


def test_a_right_fit_passes_against_a_reference_of_the_default_size(result):
    draws, rng = result.copy(), np.random.default_rng(0)
    draws["posterior"] = xr.Dataset({"x": (("chain", "draw", "side"), rng.normal(size=(*SHAPE, 100)))})
    assert set(validate(draws, run_of(x=rng.normal(size=(4, 4000, 100))))["verdict"]) == {"pass"}


def test_divergent_reference_is_reported(result, caplog):
    reference = exact_run()
    reference["sample_stats"] = xr.Dataset({"diverging": (("chain", "draw"), np.eye(*SHAPE, dtype=bool))})
    with caplog.at_level(logging.INFO, "pymc_laplace"), pytest.warns(LaplaceWarning, match="4 divergences"):
        table = validate(result, reference)
    assert set(table["verdict"]) == {"inconclusive"}
    assert not table.attrs["reference_converged"]
    assert "NUTS 7 s. NUTS had 4 divergences" in caplog.text


def test_variables_are_chosen_and_absent_ones_skipped(result):
    assert list(validate(result, exact_run(), var_names=["total"]).index) == ["total"]
    assert list(validate(fit(gaussian_model(), var_names=["total"]), exact_run()).index) == ["total"]
    assert validate(fit(gaussian_model(), var_names=["x"]), exact_run()).attrs["skipped"] == ["level"]
    table = validate(result, run_of(level=exact_run()["posterior"]["level"].values))
    assert (list(table.index), table.attrs["skipped"]) == (["level"], ["x"])


def test_coords_are_matched_by_label(result):
    reference = exact_run()
    reference["posterior"] = reference["posterior"].to_dataset().assign_coords(side=["left", "right"])
    pd.testing.assert_frame_equal(validate(result, reference.isel(side=[1, 0])), validate(result, reference))


def test_transposed_reordered_and_thinned_runs_are_matched():
    with pm.Model(coords={"from": ["a", "b"], "to": [10, 20]}):
        flow = pm.Normal("flow", dims=("from", "to"))
        pm.Normal("y", flow, observed=[[0.0, 5], [10, 15]], dims=("from", "to"))
        result, reference = fit(), fit(random_seed=2)
    shuffled = reference.isel(to=[1, 0]).map_over_datasets(lambda group: group.transpose())
    pd.testing.assert_frame_equal(validate(result, shuffled), validate(result, reference))
    one_chain = validate(result.isel(chain=0, draw=slice(None, None, 2)), reference)
    np.testing.assert_allclose(one_chain["mean"], [0, 2.5, 5, 7.5], atol=0.15)
    reference["posterior"] = reference["posterior"].to_dataset().assign_coords(to=[10, 30])
    with pytest.raises(ValueError, match="labels `10`, `30` along 'to'"):
        validate(result, reference)


def test_label_switching_is_undone_and_hides_no_error():
    rng = np.random.default_rng(0)
    y = np.r_[rng.normal(-3, 1, 60), rng.normal(3, 0.5, 120)]
    with pm.Model():
        pm.Normal("unrelated", [-5, 5], 0.1)
        weights, means = pm.Dirichlet("w", np.ones(2)), pm.Normal("mu", 0, 5, shape=2)
        pm.NormalMixture("y", weights, means, pm.HalfNormal("sd", 2, shape=2), observed=y)
        result = fit()
    draws = {name: rng.permutation(values.values, axis=1) for name, values in result["posterior"].data_vars.items()}
    for name in ("w", "mu", "sd"):
        draws[name][1:] = draws[name][1:, :, ::-1]
    assert set(validate(result, run_of(**draws))["verdict"]) == {"pass"}
    verdicts = validate(result, run_of(**draws | {"mu": draws["mu"] + 0.2}))["verdict"]
    assert list(verdicts.index[verdicts == "fail"]) == ["mu[0]", "mu[1]"]


def test_other_models_are_refused(result):
    with pytest.raises(ValueError, match="`y` differ in their observed values"):
        validate(result, model=gaussian_model(observed=2.0))
    with logistic_model()[0], pytest.raises(ValueError, match="only in the result"):
        validate(result, exact_run())
    with pytest.raises(ValueError, match=r"`reference`.*`y` differ"):
        validate(result, fit(gaussian_model(observed=2.0)))
    with pytest.raises(ValueError, match=r"`x` in `reference` has shape \(3,\)"):
        validate(result, run_of(x=np.zeros((*SHAPE, 3))))
    with pytest.raises(ValueError, match="no draws of `x`, `level`"):
        validate(result, run_of(z=np.zeros(SHAPE)))


def test_wrong_arguments_are_named(result):
    with pytest.raises(TypeError, match="`idata`"):
        validate(exact_run(), result)
    with pytest.raises(TypeError, match="`reference`"):
        validate(result, gaussian_model())
    with pytest.raises(ValueError, match="no effect"):
        validate(result, exact_run(), nuts_kwargs=QUICK)
    with pytest.raises(ValueError, match="random_seed"):
        validate(result, model=gaussian_model(), nuts_kwargs={"random_seed": 1})
    with pytest.raises(ValueError, match="Did you mean 'total'"):
        validate(result, exact_run(), var_names=["totl"])
    with pytest.raises(ValueError, match="`var_names` is empty"):
        validate(result, exact_run(), var_names=[])
