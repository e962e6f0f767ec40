"""Rows in Dask collections, against the fit in memory. The sample is made small, so that the passes do the work."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import stats
from scipy.special import expit

from pymc_laplace import LaplaceError, compare, cross_validate, predict, report
from pymc_laplace.sharded import rounds
from pymc_laplace.sharded.shards import Shards
from tests.helpers import fit

ROWS, GROUPS, BUILT_ON = 12_000, 30, 12


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr(rounds, "SAMPLED_ROWS", 1_500)
    monkeypatch.setattr(rounds, "FEWEST_KEPT", 300)


@pytest.fixture
def passes(monkeypatch):
    """What each pass brought back."""
    found, summed = [], Shards.summed
    monkeypatch.setattr(Shards, "summed", lambda *args: found.append(summed(*args)) or found[-1])
    return found


def most_rows_brought(passes):
    """By a pass after the one for the sample."""
    return max(len(found.selection.priorities) for found in passes[1:])


def table(rows=ROWS, seed=0):
    rng = np.random.default_rng(seed)
    x, sizes = rng.normal(size=(rows, 3)), rng.dirichlet(np.full(GROUPS, 0.7))
    group = rng.choice(GROUPS, rows, p=sizes)
    return rng, x, group, x @ [0.5, -0.3, 0.2], rng.normal(0, 0.7, GROUPS)[group]


def regression(family):
    rng, x, _, signal, _ = table()
    y = {
        "logistic": rng.binomial(1, expit(signal - 1)),
        "normal": rng.normal(signal, 2),
        "student": signal + rng.standard_t(4, ROWS),
        "counts": rng.negative_binomial(3, expit(-signal)),
        "ordinal": np.digitize(signal + rng.logistic(size=ROWS), [-1, 0, 1]),
        "potential": rng.poisson(np.exp(signal)),
    }[family]
    with pm.Model(coords={"row": range(BUILT_ON), "column": list("abc")}) as model:
        design, seen = pm.Data("x", x[:BUILT_ON], dims=("row", "column")), pm.Data("seen", y[:BUILT_ON], dims="row")
        slopes = pm.Normal("beta", 0, 2, shape=design.shape[1])
        mean = pm.Deterministic("mu", design @ slopes + (0 if family == "ordinal" else pm.Normal("a", 0, 2)))
        pm.Deterministic("odds", pt.exp(slopes))
        observed = {"observed": seen, "dims": "row"}
        match family:
            case "logistic":
                pm.Bernoulli("y", logit_p=mean, **observed)
            case "normal":
                pm.Normal("y", mean, pm.HalfNormal("sigma", 3), **observed)
            case "student":
                pm.StudentT("y", mu=mean, sigma=pm.HalfNormal("sigma", 3), nu=pm.Gamma("nu", 2, 0.1), **observed)
            case "counts":
                pm.NegativeBinomial("y", mu=pt.exp(mean), alpha=pm.Exponential("alpha", 0.2), **observed)
            case "ordinal":
                cuts = pm.Normal("cuts", [-1, 0, 1], 2, transform=pm.distributions.transforms.ordered)
                pm.OrderedLogistic("y", mean, cuts, compute_p=False, **observed)
            case "potential":
                pm.Potential("y", pm.logp(pm.Poisson.dist(pt.exp(mean)), seen).sum())
    return model, {"x": x, "seen": y}


def multilevel(form, is_binary):
    rng, x, group, signal, effects = table()
    y = rng.binomial(1, expit(signal + effects)) if is_binary else rng.normal(signal + effects)
    data = {"x": x, "group": group, "seen": y}
    with pm.Model() as model:
        design, index, seen = (pm.Data(name, value[:BUILT_ON]) for name, value in data.items())
        sd = pm.HalfNormal("sd")
        if form == "centred":
            effect = pm.Normal("u", 0, sd, shape=GROUPS)[index]
        else:
            effect = sd * pm.Normal("z", shape=GROUPS)[index]
        mean = pm.Normal("a", 0, 2) + design @ pm.Normal("beta", 0, 2, shape=3) + effect
        if is_binary:
            pm.Bernoulli("y", logit_p=mean, observed=seen)
        else:
            pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=seen)
    return model, data


def chunked(data, rows=5_000):
    return {name: da.from_array(value, chunks=(rows, *value.shape[1:])) for name, value in data.items()}


def assert_same_posterior(sharded, whole):
    assert sharded["laplace"].attrs["passed"]
    for name, ours in sharded["posterior"].data_vars.items():
        theirs, over = whole["posterior"][name], ("chain", "draw")
        assert (abs(ours.mean(over) - theirs.mean(over)) < 0.1 * theirs.std(over)).all(), name
        assert (abs(ours.std(over) / theirs.std(over) - 1) < 0.1).all(), name
    evidences = [float(run["laplace"]["log_evidence"]) for run in (sharded, whole)]
    se = np.hypot(*(np.nan_to_num(float(run["laplace"]["log_evidence_se"])) for run in (sharded, whole)))
    assert abs(np.diff(evidences)[0]) < max(0.05, 3 * se) < 0.5


def in_memory(model, data, **options):
    return fit(model, data=data, var_names=[x.name for x in model.unobserved_RVs if x.name != "mu"], **options)


@pytest.mark.parametrize("family", ["logistic", "normal", "student", "counts", "ordinal", "potential"])
def test_a_regression_equals_the_fit_in_memory(family, passes):
    model, data = regression(family)
    sharded, whole = fit(model, data=chunked(data)), in_memory(model, data)
    assert_same_posterior(sharded, whole)
    assert list(sharded["posterior"].data_vars) == list(whole["posterior"].data_vars)
    assert len(passes) <= 5
    assert 0 < most_rows_brought(passes) < ROWS / 2


@pytest.mark.parametrize(("form", "is_binary"), [("centred", False), ("scaled", False), ("scaled", True)])
def test_a_multilevel_model_equals_the_fit_in_memory(form, is_binary, passes):
    model, data = multilevel(form, is_binary)
    assert_same_posterior(fit(model, data=chunked(data), draws=4_000), in_memory(model, data, draws=4_000))
    assert 0 < most_rows_brought(passes) < ROWS


def test_a_rare_category_without_events_keeps_its_skew():
    model, data = regression("logistic")
    is_rare = np.arange(ROWS) % 1_000 == 7
    data["x"][:, 2], data["seen"][is_rare] = is_rare, 0
    sharded, whole = fit(model, data=chunked(data), var_names=["beta", "a"]), in_memory(model, data)
    assert_same_posterior(sharded, whole)
    assert stats.skew(sharded["posterior"]["beta"][..., 2], axis=None) < -0.4


def test_the_evidence_of_a_linear_model_is_its_closed_form():
    rng, x, *_ = table()
    y = rng.normal(x @ [1, 2, 3])
    with pm.Model() as model:
        pm.Normal("y", pm.Data("x", x[:5]) @ pm.Normal("beta", shape=3), observed=pm.Data("seen", y[:5]))
    result = fit(model, data=chunked({"x": x, "seen": y}), store_lp=True, draws=50)
    precision = x.T @ x + np.eye(3)
    square = y @ y - y @ x @ np.linalg.solve(precision, x.T @ y)
    exact = -(ROWS * np.log(2 * np.pi) + np.linalg.slogdet(precision)[1] + square) / 2
    assert result["laplace"]["log_evidence"] == pytest.approx(exact, abs=0.01)
    beta = result["posterior"]["beta"].to_numpy()
    lp = stats.norm.logpdf(y, beta @ x.T).sum(axis=2) + stats.norm.logpdf(beta).sum(axis=2)
    assert beta.shape == (4, 50, 3)
    np.testing.assert_allclose(result["sample_stats"]["lp"], lp, rtol=1e-10)
    whole = fit(model, data={"x": x, "seen": y})
    assert result["laplace"]["bic"] == pytest.approx(float(whole["laplace"]["bic"]), abs=1e-3)


def frame_of(data, partitions):
    frame = pd.DataFrame(data["x"], columns=list("abc")).assign(seen=data["seen"])
    return dd.from_pandas(frame.astype({"seen": "Int64", "b": "Float64"}), npartitions=partitions)


LAYOUTS = {
    "columns in another order": lambda data: {"x": frame_of(data, 3)[list("cab")], "seen": frame_of(data, 3)["seen"]},
    "other partitions": lambda data: {"x": frame_of(data, 3)[list("abc")], "seen": frame_of(data, 2)["seen"]},
    "other chunks": lambda data: {"x": da.from_array(data["x"], (7_000, 2)), "seen": da.from_array(data["seen"], 999)},
    "an empty block": lambda data: {k: da.from_array(x, ((0, ROWS), *x.shape[1:])) for k, x in data.items()},
    "one in memory": lambda data: {"x": da.from_array(data["x"], 5_000), "seen": pd.Series(data["seen"])},
    "xarray": lambda data: {
        "x": xr.DataArray(data["x"].T[::-1], {"column": list("cba")}, ("column", "row")).chunk(row=5_000),
        "seen": da.from_array(data["seen"], 5_000),
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_rows_are_aligned(layout):
    model, data = regression("logistic")
    assert_same_posterior(fit(model, data=LAYOUTS[layout](data)), in_memory(model, data))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda x, y: (x, y[:-1]), ValueError, "`x`, `seen` must have the same rows.*12,000, 11,999"),
        (lambda x, y: (np.where(x == x[-1, 0], np.nan, x), y), ValueError, "`x` holds NaN"),
        (lambda x, y: (x, np.append(y[:-1], 2)), LaplaceError, "`y`.* impossible"),
        (lambda x, y: (x, y + 0.5), ValueError, "`seen` must be whole numbers"),
        (lambda x, y: (x[:0], y[:0]), ValueError, "has no rows"),
    ],
)
def test_bad_rows_are_named(change, error, message):
    model, data = regression("logistic")
    with pytest.raises(error, match=message):
        fit(model, data=chunked(dict(zip(data, change(*data.values()), strict=True))))


COUPLED = {
    "centred": lambda x, y, b: pm.Normal("y", b * (x - x.mean()), observed=y),
    "by its maximum": lambda x, y, b: pm.Normal("y", b * x / pt.maximum(x.max(), 10), observed=y),
    "lagged": lambda x, y, b: pm.Normal("y", b * y[:-1], observed=y[1:]),
    "trend": lambda x, y, b: pm.Normal("y", b * pt.arange(x.shape[0]), observed=y),
    "tempered": lambda x, y, b: pm.Potential("y", -((y - b * x) ** 2).mean()),
    "process": lambda x, y, b: pm.MvNormal(
        "y", b * x, pt.exp(-((x - x[:, None]) ** 2)) + pt.eye(x.shape[0]), observed=y
    ),
    "in a prior": lambda x, y, b: pm.Normal("z", b * x, pm.HalfNormal("y", y.std() + 1), observed=y),
    "for each row": lambda x, y, b: pm.Normal("z", pm.Normal("y", b, shape=x.shape), observed=y),
    "groups from the rows": lambda x, y, b: pm.Normal(
        "z", b + pm.Normal("y", shape=(group := abs(5 * x).astype(int)).max() + 1)[group], observed=y
    ),
    "discrete": lambda x, y, b: pm.Normal("z", b * x * pm.Bernoulli("y", 0.5), observed=y),
}


@pytest.mark.parametrize("kind", COUPLED)
def test_coupled_rows_are_refused_by_name(kind):
    x, y = np.random.default_rng(0).normal(size=(2, 500))
    with pm.Model() as model:
        COUPLED[kind](pm.Data("x", x[:10]), pm.Data("seen", y[:10]), pm.Normal("b"))
    with pytest.raises(LaplaceError, match=r"`y`.* shard"):
        fit(model, data=chunked({"x": x, "seen": y}, 200))


def test_a_quadratic_that_cannot_serve_fails_the_check(monkeypatch):
    """The likelihood is flat along a hyperbola, and too few rows may come back to show that."""
    monkeypatch.setattr(rounds, "_MOST_KEPT_NUMBERS", 100)
    monkeypatch.setattr(rounds, "MOST_PASSES", 3)
    x, y = np.random.default_rng(0).normal(size=(2, ROWS))
    with pm.Model() as model:
        slope = pm.LogNormal("a", 0, 0.3) + pm.LogNormal("b", 0, 0.3)
        pm.Normal("y", slope * pm.Data("x", x[:5]), observed=pm.Data("seen", y[:5]))
    with pytest.raises(LaplaceError, match="does not stand in for the sharded rows of `y`"):
        fit(model, data=chunked({"x": x, "seen": y + 2 * x}), fallback="raise")


def test_the_result_serves_what_needs_no_rows(tmp_path, capsys):
    model, data = regression("logistic")
    with dask.config.set(scheduler="synchronous"):
        result = fit(model, data=chunked(data))
    assert set(result.children) == {"posterior", "sample_stats", "laplace", "laplace_mode"}
    assert model["x"].get_value().shape == (BUILT_ON, 3)
    result.to_netcdf(tmp_path / "fit.nc")
    assert "12,000 sharded rows" in " ".join(report(tmp_path / "fit.nc").split())
    whole, new = in_memory(model, data), {"x": data["x"][:4]}
    xr.testing.assert_allclose(*(predict(x, "y", new, model=model)["mean"] for x in (result, whole)), atol=1e-3)
    assert abs(np.diff(compare({"sharded": result, "whole": whole})["log_evidence"])) < 0.05
    with pytest.raises(ValueError, match="order differ"):
        compare({"sharded": result, "other": in_memory(model, data | {"seen": data["seen"][::-1]})})
    with pytest.raises(ValueError, match="rows of `x`, `seen`, which were sharded"):
        cross_validate(result, model=model)
    for options in ({"var_names": ["mu"]}, {"log_likelihood": True}):
        with pytest.raises(LaplaceError, match=r"`mu` depend|`log_likelihood`"):
            fit(model, data=chunked(data), **options)


def test_a_worker_that_dies_changes_nothing(monkeypatch):
    from distributed import Client, LocalCluster, Nanny

    model, data = regression("logistic")
    expected, summed, started = fit(model, data=chunked(data, 1_000)), Shards.summed, []
    with LocalCluster(2, 1, host="127.0.0.1", dashboard_address=None) as cluster, Client(cluster) as client:

        def with_a_death(shards, task, *numbers):
            started.append(task)
            if len(started) == 3:
                victim: Nanny = cluster.workers[0]
                cluster.loop.call_later(0.1, victim.process.process.kill)
            return summed(shards, task, *numbers)

        before = set(client.nthreads())
        monkeypatch.setattr(Shards, "summed", with_a_death)
        result = fit(model, data=chunked(data, 1_000))
        assert not before <= set(client.nthreads())
    xr.testing.assert_allclose(result["posterior"].to_dataset(), expected["posterior"].to_dataset(), rtol=1e-5)


def test_a_model_with_named_dims():
    import pymc.dims as pmd

    _, data = regression("normal")
    with pm.Model(coords={"row": range(BUILT_ON), "column": list("abc")}) as model:
        x = pmd.Data("x", data["x"][:BUILT_ON], dims=("row", "column"))
        mean = (x * pmd.Normal("beta", dims="column")).sum("column")
        pmd.Normal(
            "y", mean, pmd.HalfNormal("sigma", 3), observed=pmd.Data("seen", data["seen"][:BUILT_ON], dims="row")
        )
    assert_same_posterior(fit(model, data=chunked(data)), in_memory(model, data))
