"""Every score is held to the exact predictive density, from closed forms and quadrature."""

import tracemalloc

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytest
from scipy import special, stats

from pymc_laplace import LaplaceError, cross_validate
from tests.helpers import fit


def scored(result, groups=None, **options):
    return cross_validate(result, groups, **{"random_seed": 1, "progressbar": False} | options)


def assert_scores(found, exact):
    np.testing.assert_allclose(found.elpd_i.values.ravel(), exact, atol=0.05)
    assert abs(found.elpd - exact.sum()) < 0.1 * found.se
    assert not found.warning


def methods(found):
    return set(found.elpd_i["method"].values.ravel())


def gaussian_scores(y, covariances, log_priors, labels):
    """y ~ N(0, K), where K is one of `covariances`."""

    def log_evidence(keep):
        roots = np.linalg.cholesky(covariances[:, keep][:, :, keep])
        scores = np.linalg.solve(roots, y[keep, None])[..., 0]
        logs = stats.norm.logpdf(scores).sum(axis=1) - np.log(np.diagonal(roots, 0, 1, 2)).sum(axis=1)
        return special.logsumexp(logs + log_priors)

    whole = log_evidence(np.ones(len(y), bool))
    return np.array([whole - log_evidence(labels != label) for label in np.unique(labels)])


class States:
    """Groups of one to seven rows, which say much about their own effect."""

    def __init__(self, count=12, seed=0):
        rng = np.random.default_rng(seed)
        self.count, self.state = count, np.arange(count).repeat(1 + np.arange(count) % 7)
        self.x = rng.normal(size=len(self.state))
        self.y = 1 + rng.normal(0, 1.5, count)[self.state] + rng.normal(0, 0.4, len(self.x))

    def model(self, form):
        with pm.Model(coords={"state": range(self.count)}) as model:
            tau, mean = pm.HalfNormal("tau", 2), pm.Normal("mean", 0, 3)
            if form == "centred":
                effect = pm.Normal("effect", mean, tau, dims="state")[self.state]
            elif form == "zero sum":
                effect = mean + pm.ZeroSumNormal("effect", tau, dims="state")[self.state]
            else:
                effect = mean + tau * pm.Normal("z", dims="state")[pm.Data("state_of_row", self.state)]
            if form == "slopes":
                effect += pm.Normal("slope", 0, 0.5, dims="state")[self.state] * self.x
            pm.Normal("y", effect, 0.4, observed=self.y)
        return model

    def exact(self, form, labels):
        same, taus = np.equal.outer(self.state, self.state), np.linspace(0.025, 7, 140)
        rest = 9 + 0.16 * np.eye(len(self.y)) + (form == "slopes") * 0.25 * same * np.outer(self.x, self.x)
        covariances = rest + taus[:, None, None] ** 2 * (same - (form == "zero sum") / self.count)
        return gaussian_scores(self.y, covariances, stats.halfnorm.logpdf(taus, scale=2), labels)


@pytest.mark.parametrize("form", ["centred", "non-centred", "slopes"])
def test_groups_and_rows_of_a_multilevel_model(form):
    data = States(24)
    with data.model(form):
        result = fit()
        by_state, by_row = scored(result, data.state), scored(result)
    assert_scores(by_state, data.exact(form, data.state))
    assert_scores(by_row, data.exact(form, np.arange(len(data.y))))
    assert np.mean(by_state.elpd_i["method"] == "integrated") > 0.8
    assert {"weights", "integrated"} <= methods(by_row)


def test_effects_that_cannot_be_told_apart_are_refitted():
    data = States(5)
    with data.model("zero sum"):
        found = scored(fit(), data.state)
    assert methods(found) == {"refit"}
    assert_scores(found, data.exact("zero sum", data.state))


@pytest.mark.parametrize(
    "options", [{"method": "refined"}, {"draws": 10}, {"var_names": ["tau"]}], ids=["chains", "few", "partial"]
)
def test_any_result_will_do(options):
    data = States()
    with data.model("non-centred"):
        assert_scores(scored(fit(**options), "state_of_row"), data.exact("non-centred", data.state))


def test_only_an_outlier_is_refitted():
    rng = np.random.default_rng(0)
    x, y = np.append(rng.normal(size=39), 12), np.append(rng.normal(size=39), 9)
    with pm.Model():
        pm.Normal("y", pm.Normal("a") + pm.Normal("b") * x, 1, observed=y)
        found = scored(fit())
    assert_scores(found, gaussian_scores(y, (1 + np.outer(x, x) + np.eye(40))[None], 0, np.arange(40)))
    assert np.flatnonzero(found.elpd_i["method"] == "refit").tolist() == [39]


def test_counts_with_an_effect_for_each_row():
    y = np.random.default_rng(0).poisson(np.exp(np.random.default_rng(1).normal(2, 1, 60)))
    with pm.Model():
        pm.Poisson("y", pm.math.exp(pm.Normal("mean", 0, 3) + pm.Normal("z", shape=60)), observed=y)
        found = scored(fit())
    means, logs = np.linspace(0, 4, 200), np.linspace(-6, 9, 3000)
    rows = np.log(stats.poisson.pmf(y[:, None], np.exp(logs)) @ stats.norm.pdf(logs[:, None], means) * np.diff(logs)[0])
    joint = rows.sum(axis=0) + stats.norm.logpdf(means, 0, 3)
    assert_scores(found, special.logsumexp(joint) - special.logsumexp(joint - rows, axis=1))
    assert "refit" not in methods(found)


def test_a_bound_that_one_row_sets():
    y = np.append(np.linspace(0.05, 1, 9), 1.5)
    with pm.Model():
        pm.Uniform("y", 0, pm.Pareto("top", 2, 0.5), observed=y)
        found = scored(fit())
    rest = np.array([np.delete(y, row).max() for row in range(10)])
    assert_scores(found, np.log(11 / 12) + 11 * np.log(rest) - 12 * np.log(1.5))


def test_a_row_whose_component_is_never_in_doubt():
    """The draws never show the other component, so their weights are even and wrong."""
    y = np.random.default_rng(0).normal(size=40) + 12 * (np.arange(40) < 10)
    with pm.Model():
        z = pm.Bernoulli("z", pm.Beta("share", 1, 1), shape=40)
        pm.Normal("y", 12 * z, 1, observed=y)
        found = scored(fit())
    chances = np.where(y > 6, 10, 30) / 41
    assert_scores(found, np.log(chances) + stats.norm.logpdf(y - 12 * (y > 6)))
    assert methods(found) == {"integrated"}


def test_a_group_of_discrete_values_and_a_potential_are_refitted():
    y = np.array([0.1, 12.2, 11.5, -0.3, 0.4, 0.2])
    with pm.Model():
        z = pm.Bernoulli("z", pm.Beta("share", 1, 1), shape=6)
        pm.Potential("y", pm.logp(pm.Normal.dist(12 * z), y))
        found = scored(fit(), [0, 0, 0, 1, 1, 1])
    both = special.betaln(3, 5) + stats.norm.logpdf(y - 12 * (y > 6)).reshape(2, 3).sum(axis=1)
    assert_scores(found, both - special.betaln([1, 3], [4, 2]))


def test_a_table_with_named_dims():
    y = np.random.default_rng(0).normal([[0], [3], [-2]], 1, (3, 5))
    with pm.Model(coords={"shop": list("abc"), "day": range(5)}):
        mean = pmd.Normal("mean", 0, 2, dims="shop") + pmd.Normal("all", 0, 1)
        pmd.Normal("y", mean, 1, observed=pmd.as_xtensor(y, dims=("shop", "day")), dims=("shop", "day"))
        result = fit()
        cells, shops, days = (scored(result, groups) for groups in (None, "shop", "day"))
    shop, day = np.indices(y.shape).reshape(2, -1)
    covariance = (1 + 4 * np.equal.outer(shop, shop) + np.eye(15))[None]
    for found, labels in ((cells, np.arange(15)), (shops, shop), (days, day)):
        assert_scores(found, gaussian_scores(y.ravel(), covariance, 0, labels))
    assert cells.elpd_i.dims == ("shop", "day")
    assert shops.elpd_i["shop"].values.tolist() == list("abc")


def test_arviz_compares_the_scores_with_its_own():
    y = np.random.default_rng(0).normal(size=200)
    with pm.Model():
        pm.Normal("y", pm.Normal("mean"), pm.HalfNormal("sd"), observed=y)
        result = fit(log_likelihood=True)
        ours, theirs = scored(result), az.loo(result, pointwise=True)
    table = az.compare({"ours": ours, "theirs": theirs}, round_to="none")
    assert np.ptp(table["elpd"].to_numpy(float)) < 0.2
    assert (ours.p, ours.se) == pytest.approx((theirs.p, theirs.se), abs=0.15)


def test_labels_are_read_by_their_index():
    rows, y = [f"row {k}" for k in range(30)], np.random.default_rng(0).normal(size=30)
    labels = pd.Series(pd.Categorical(["low", "high", "mid"] * 10, ["low", "mid", "high", "none"]), rows, name="band")
    with pm.Model(coords={"row": rows}):
        pm.Normal("y", pm.Normal("mean"), 1, observed=y, dims="row")
        result = fit()
        found = scored(result, labels.sample(frac=1, random_state=0))
    assert found.elpd_i["band"].values.tolist() == ["low", "mid", "high"]
    assert_scores(found, gaussian_scores(y, (1 + np.eye(30))[None], 0, labels.cat.codes.to_numpy()))


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_missing_outcomes_are_no_folds():
    y = np.array([0.3, np.nan, -0.5, 6, 0.1, 0.2])
    with pm.Model():
        pm.Normal("y", pm.Normal("mean"), 1, observed=y)
        result = fit()
        assert_scores(scored(result), gaussian_scores(np.delete(y, 1), (1 + np.eye(5))[None], 0, np.arange(5)))
        with pytest.raises(ValueError, match="only for the 5 in `y_observed`"):
            scored(result, [0, 0, 0, 1, 1, 1])


def test_draws_by_rows_are_never_held():
    y = np.random.default_rng(0).normal(size=30_000)
    with pm.Model():
        pm.Normal("y", pm.Normal("mean"), 1, observed=y)
        result = fit()
        scored(result, np.arange(len(y)) % 2000)  # the imports
        tracemalloc.start()
        scored(result)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 4000 * len(y) * 8 / 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"groups": [0, 1]}, "one value for each of the 4 rows"),
        ({"groups": ["a", None, "b", "b"]}, "missing at position 1"),
        ({"groups": [0] * 4}, "single label"),
        ({"groups": "nowhere"}, "`groups` got 'nowhere'"),
        ({"var_name": None}, "outcomes `y`, `joint`"),
        ({"var_name": "joint"}, "one joint log density"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pm.Model():
        mean = pm.Normal("mean")
        pm.Normal("y", mean, observed=np.zeros(4))
        pm.MvNormal("joint", mean * np.ones(2), np.eye(2), observed=np.zeros(2))
        with pytest.raises(ValueError, match=message):
            scored(fit(draws=10), **{"var_name": "y"} | arguments)


def test_a_fold_that_the_posterior_cannot_do_without_is_named():
    with pm.Model():
        pm.Normal("y", pm.Flat("mean", shape=2)[[0, 0, 1, 1]], observed=[0.0, 1, 2, 3])
        with pytest.raises(LaplaceError, match="cannot be fitted without group left"):
            scored(fit(), ["left", "left", "right", "right"])
