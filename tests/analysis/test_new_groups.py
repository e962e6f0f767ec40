"""New groups, weighted means and draws, against closed forms and plain NumPy."""

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from pymc_laplace import predict
from tests.helpers import draws_of, fit

SITES = list("bcdefg")
WIDER = {"site": ["a", *SITES[:3], "x", *SITES[3:]]}
EVERY_SITE = {"index": np.arange(8)}


def multilevel(effect):
    index = np.arange(60) % 6
    with pm.Model(coords={"site": SITES}) as model:
        effects = effect(pm.Normal("mean"), pm.HalfNormal("tau"))
        mu = pm.Deterministic("mu", effects[pm.Data("index", index, dims="row")], dims="row")
        pm.Normal("y", mu, 1, observed=np.random.default_rng(0).normal(index / 2), dims="row")
    return model


def centred(mean, tau):
    return pm.Normal("effect", mean, tau, dims="site")


def non_centred(mean, tau):
    return pm.Deterministic("effect", mean + tau * pm.Normal("z", dims="site"), dims="site")


def named_dims(mean, tau):
    return pmd.Normal("effect", pmd.as_xtensor(mean), pmd.as_xtensor(tau), dims="site").values


@pytest.mark.parametrize("effect", [centred, non_centred, named_dims])
def test_new_groups_come_from_their_prior(effect):
    with multilevel(effect) as model:
        result = fit()
        found = predict(result, "mu", EVERY_SITE, coords=WIDER, draws=True, random_seed=1)
        summary = predict(result, "y", EVERY_SITE, coords=WIDER, random_seed=1)
    values = found.values.reshape(-1, 8)
    np.testing.assert_allclose(values[:, [1, 2, 3, 5, 6, 7]], draws_of(result, "effect"), atol=1e-12)
    scores = (values[:, [0, 4]] - draws_of(result, "mean")[:, None]) / draws_of(result, "tau")[:, None]
    np.testing.assert_allclose([scores.mean(axis=0), *np.cov(scores.T)], [[0, 0], [1, 0], [0, 1]], atol=0.07)
    np.testing.assert_allclose([summary["mean"], summary["sd"]], [values.mean(axis=0), values.std(axis=0)], atol=0.01)
    assert list(model.coords["site"]) == SITES


def test_a_new_group_has_its_own_predictor_and_correlated_effects():
    with pm.Model(coords={"site": SITES, "part": range(2)}):
        mean = pm.Normal("slope") * pm.Data("size", np.arange(6.0), dims="site")
        effect = pm.MvNormal("effect", mean[:, None] * np.ones(2), [[1, 0.8], [0.8, 1]], dims=("site", "part"))
        pm.Normal("y", effect, observed=np.arange(12).reshape(6, 2) / 2)
        result, longer = fit(), {"site": [*SITES, "new"]}
        found = predict(result, "effect", {"size": np.arange(7.0)}, coords=longer, draws=True, random_seed=1)
        with pytest.raises(ValueError, match=r"`size` \(6,\)"):
            predict(result, "effect", coords=longer)
    rest = found.sel(site="new").values.reshape(-1, 2) - 6 * draws_of(result, "slope")[:, None]
    np.testing.assert_allclose([rest.mean(axis=0), *np.cov(rest.T)], [[0, 0], [1, 0.8], [0.8, 1]], atol=0.07)


def softly_centred(mean, tau):
    effect = centred(mean, tau)
    pm.Potential("near_zero", -(effect.sum() ** 2))
    return effect


def hardly_centred(mean, tau):
    z = pm.Normal("effect", dims="site")
    return mean + tau * (z - z.mean())


@pytest.mark.parametrize(
    ("effect", "cause"),
    [
        (lambda mean, tau: mean + pm.ZeroSumNormal("effect", tau, dims="site"), "one joint distribution"),
        (lambda mean, tau: mean + tau * pmd.ZeroSumNormal("effect", core_dims="site").values, "one joint distribution"),
        (lambda mean, tau: pm.MvNormal("effect", mean * np.ones(6), np.eye(6), dims="site"), "one joint distribution"),
        (lambda mean, tau: pm.Flat("effect", dims="site"), "improper"),
        (lambda mean, tau: pm.Normal("effect", mean, tau, shape=6, dims="site"), "shape is fixed"),
        (lambda mean, tau: pt.cumsum(centred(mean, tau)), "would change the fitted ones"),
        (softly_centred, "Potential"),
        (hardly_centred, "would change the fitted ones"),
    ],
)
def test_a_new_group_without_a_prior_is_refused(effect, cause):
    with multilevel(effect), pytest.raises(ValueError, match=f"'site' has no defined prior for `effect`: .*{cause}"):
        predict(fit(draws=5), "mu", EVERY_SITE, coords=WIDER)


@pytest.fixture(scope="module")
def survey():
    rng = np.random.default_rng(0)
    state, x = rng.integers(20, size=800), rng.normal(size=800)
    with pm.Model(coords={"state": range(20)}) as model:
        effect = pm.Deterministic("effect", pm.HalfNormal("tau") * pm.Normal("z", dims="state"), dims="state")
        logit = effect[pm.Data("index", state, dims="row")] + pm.Normal("slope") * pm.Data("x", x, dims="row")
        pm.Bernoulli("y", logit_p=logit, observed=rng.binomial(1, special.expit(x + state / 10 - 1)), dims="row")
    return model, fit(model)


def by_numpy(result, table):
    slope, effect = draws_of(result, "slope"), draws_of(result, "effect")
    means = [
        special.expit(effect[:, rows["index"]] + np.outer(slope, rows["x"])) @ rows["n"] / rows["n"].sum()
        for _, rows in table.groupby("region", observed=True)
    ]
    return np.transpose(means)


def cells(count, seed):
    rng = np.random.default_rng(seed)
    columns = {"index": rng.integers(20, size=count), "x": rng.normal(0, 2, count), "n": rng.lognormal(size=count)}
    return pd.DataFrame(columns | {"region": rng.choice(list("wens"), count)})


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(1, 40), st.integers(0, 99))
def test_weighted_means_of_each_draw(survey, count, seed):
    (model, result), table = survey, cells(count, seed)
    shuffled, data = table.sample(frac=1, random_state=seed), {"index": table["index"], "x": table["x"]}
    found = predict(result, "y", data, model=model, weights=shuffled["n"], by=shuffled["region"], draws=True)
    assert found.dims == ("chain", "draw", "region")
    assert found["region"].values.tolist() == sorted(set(table["region"]))
    np.testing.assert_allclose(found.values.reshape(4000, -1), by_numpy(result, table))


def test_a_large_table_is_sampled_without_a_loss(survey):
    (model, result), table = survey, cells(9000, 0)
    data = {"index": table["index"], "x": table["x"]}
    found = predict(result, "y", data, model=model, weights=table["n"], by=table["region"], random_seed=1)
    exact = by_numpy(result, table)
    expected = [exact.mean(axis=0), exact.std(axis=0), *np.quantile(exact, [0.055, 0.945], axis=0)]
    assert found.attrs["method"] == "sampled rows"
    np.testing.assert_allclose((found.to_dataarray() - expected) / exact.std(axis=0), 0, atol=0.05)


def test_either_of_weights_and_labels_will_do(survey):
    model, result = survey
    rows = predict(result, "y", model=model, method="draws")["mean"].to_series()
    overall = predict(result, "y", model=model, weights=np.arange(800))
    assert float(overall["mean"]) == pytest.approx(np.average(rows, weights=np.arange(800)))
    by_state = predict(result, "y", model=model, by="index")["mean"]
    np.testing.assert_allclose(by_state, rows.groupby(model["index"].get_value()).mean())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weights": [1, -1]}, "not negative, unlike that at position 1"),
        ({"weights": [1, np.nan]}, "missing at position 1"),
        ({"weights": ["1", "2"]}, "must be numbers"),
        ({"weights": [1, 0], "by": ["a", "b"]}, "zero for the label 'b'"),
        ({"by": [1, 2, 3]}, "each of the 2 rows"),
        ({"by": [1, 2], "method": "probit"}, "Leave it out"),
        ({"coords": {"state": range(1, 30)}}, "give all the fitted labels"),
    ],
)
def test_bad_arguments_are_named(survey, arguments, message):
    with pytest.raises(ValueError, match=message):
        predict(survey[1], "y", {"index": [0, 1], "x": [0.0, 1.0]}, model=survey[0], **arguments)
