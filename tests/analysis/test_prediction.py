import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytest
import xarray as xr
from scipy import integrate, special, stats

from pymc_laplace import fit_laplace, predict
from tests.helpers import draws_of, fit

RNG = np.random.default_rng(0)
X, GROUP = RNG.normal(size=(300, 3)), RNG.integers(6, size=300)
NEW, NEW_GROUP = 2 * RNG.normal(size=(7, 3)), RNG.integers(6, size=7)
Y = RNG.logistic(X @ [1, -1, 0.3]) > 0


def draws(idata, name):
    values = idata["posterior"][name].to_numpy()
    return values.reshape(-1, *values.shape[2:])


def logistic_model(y=Y):
    with pm.Model(coords={"row": [f"r{k}" for k in range(len(y))], "feature": list("abc")}) as model:
        x = pm.Data("x", X[: len(y)], dims=("row", "feature"))
        beta = pm.Normal("beta", 0, 5, dims="feature")
        p = pm.Deterministic("p", pm.math.sigmoid(x @ beta), dims="row")
        pm.Deterministic("shares", pm.math.softmax(x * beta, axis=-1), dims=("row", "feature"))
        pm.Deterministic("running", p.cumsum(), dims="row")
        pm.Deterministic("square", (x @ beta) ** 2, dims="row")
        pm.Bernoulli("y", p, observed=y, dims="row")
    return model


@pytest.fixture(scope="module")
def fitted():
    model = logistic_model()
    return model, fit_laplace(model, random_seed=1)


def assert_summarises(found, values, tolerance):
    sd = values.std(axis=0)
    expected = {"mean": values.mean(axis=0), "sd": sd}
    expected["lower"], expected["upper"] = np.quantile(values, [0.055, 0.945], axis=0)
    for (key, truth), room in zip(expected.items(), (1, 3, 8, 8), strict=True):
        assert (np.abs(found[key].to_numpy() - truth) <= room * tolerance * sd).all(), key


def test_quadrature_and_probit_follow_their_formulas(fitted):
    model, idata = fitted
    logit = draws(idata, "beta") @ NEW.T
    mean, sd = logit.mean(axis=0), logit.std(axis=0)
    exact = integrate.quad_vec(lambda z: special.expit(mean + sd * z) * stats.norm.pdf(z), -10, 10)[0]
    quadrature, probit = (predict(idata, "p", {"x": NEW}, method=m, model=model) for m in ("quadrature", "probit"))
    np.testing.assert_allclose(quadrature["mean"], exact, atol=1e-6)
    np.testing.assert_allclose(quadrature["upper"], special.expit(mean + stats.norm.ppf(0.945) * sd))
    np.testing.assert_allclose(probit["mean"], special.expit(mean / np.sqrt(1 + np.pi * sd**2 / 8)))


@pytest.mark.parametrize(
    ("name", "truth"),
    [
        ("p", lambda beta, x: special.expit(beta @ x.T)),
        ("y", lambda beta, x: special.expit(beta @ x.T)),
        ("square", lambda beta, x: (beta @ x.T) ** 2),
        ("shares", lambda beta, x: special.softmax(beta[:, None] * x, axis=-1)),
        ("running", lambda beta, x: special.expit(beta @ x.T).cumsum(axis=1)),
    ],
)
@pytest.mark.parametrize("rows", [1, 7, 700])
def test_draws_and_auto_match_the_posterior(fitted, name, truth, rows):
    model, idata = fitted
    x = np.random.default_rng(rows).normal(size=(rows, 3))
    values = truth(draws(idata, "beta"), x)
    assert_summarises(predict(idata, name, {"x": x}, method="draws", model=model), values, 0.01)
    assert_summarises(predict(idata, name, {"x": x}, model=model), values, 0.04)


def test_auto_leaves_quadrature_for_a_skewed_predictor(fitted):
    assert predict(fitted[1], "p", {"x": NEW.repeat(1000, axis=0)}, model=fitted[0]).attrs["method"] == "quadrature"
    model = logistic_model(X[:12, 0] > 0)
    idata = fit_laplace(model, random_seed=1)
    found = predict(idata, "p", {"x": NEW}, model=model)
    assert found.attrs["method"] == "draws"
    np.testing.assert_allclose(found["mean"], special.expit(draws(idata, "beta") @ NEW.T).mean(axis=0))


def test_group_effects_and_an_exponential_link():
    with pm.Model():
        group = pm.Data("group", GROUP)
        effect = pm.HalfNormal("tau") * pm.Normal("z", shape=6)
        rate = pm.math.exp(pm.Normal("a") + pm.Data("x", X[:, 0]) * pm.Normal("b") + effect[group])
        pm.Poisson("y", rate, observed=np.random.default_rng(1).poisson(np.exp(GROUP / 4)))
        idata = fit_laplace(random_seed=1)
        found = predict(idata, "y", {"x": NEW[:, 0], "group": NEW_GROUP})
        with pytest.raises(ValueError, match="`group`"):
            predict(idata, "y", {"x": [0.0], "group": [6]})
    a, b, tau = (draws(idata, name)[:, None] for name in ("a", "b", "tau"))
    assert found.attrs["method"] == "quadrature"
    assert_summarises(found, np.exp(a + b * NEW[:, 0] + tau * draws(idata, "z")[:, NEW_GROUP]), 0.02)


@pytest.mark.parametrize(
    ("likelihood", "expected"),
    [
        (lambda eta: pm.Normal("y", eta, pm.HalfNormal("s"), observed=GROUP / 5), lambda eta, s: eta),
        (
            lambda eta: pm.LogNormal("y", eta, pm.HalfNormal("s"), observed=np.exp(GROUP / 5)),
            lambda eta, s: np.exp(eta + s**2 / 2),
        ),
        (
            lambda eta: pm.NegativeBinomial("y", mu=pm.math.exp(eta), alpha=pm.HalfNormal("s"), observed=GROUP),
            lambda eta, s: np.exp(eta),
        ),
        (
            lambda eta: pm.ZeroInflatedPoisson("y", pm.Beta("s", 2, 2), pm.math.exp(eta), observed=GROUP),
            lambda eta, s: s * np.exp(eta),
        ),
        (
            lambda eta: pm.Categorical("y", logit_p=eta[:, None] * [0, 1] * pm.Beta("s", 9, 1), observed=Y),
            lambda eta, s: special.softmax((eta * s)[..., None] * [0, 1], axis=-1),
        ),
    ],
)
def test_expected_value_of_an_observed_variable(likelihood, expected):
    with pm.Model():
        likelihood(pm.Data("x", X) @ pm.Normal("beta", shape=3))
        idata = fit_laplace(random_seed=1)
        found = predict(idata, "y", {"x": NEW})
    assert_summarises(found, expected(draws(idata, "beta") @ NEW.T, draws(idata, "s")[:, None]), 0.03)


def test_named_dimensions():
    with pm.Model(coords={"row": range(300), "feature": list("abc")}):
        mean = (pmd.Data("x", X, dims=("row", "feature")) * pmd.Normal("beta", dims="feature")).sum("feature")
        pmd.Normal("y", pmd.Deterministic("mean", mean), 1, observed=xr.DataArray(X[:, 0], dims="row"))
        idata = fit_laplace(random_seed=1)
        for name in ("mean", "y"):
            assert_summarises(predict(idata, name, {"x": NEW}), draws(idata, "beta") @ NEW.T, 0.02)


def test_labels_and_the_models_own_data(fitted, tmp_path):
    model, idata = fitted
    idata.to_netcdf(tmp_path / "fit.nc")
    found = predict(
        xr.load_datatree(tmp_path / "fit.nc"), "shares", {"x": NEW}, model=model, coords={"row": [*"tuvwxyz"]}
    )
    assert found["mean"].dims == ("row", "feature")
    assert [*found["row"].values, *found["feature"].values] == [*"tuvwxyzabc"]
    np.testing.assert_array_equal(model["x"].get_value(), X)
    own = predict(idata, "p", model=model, method="draws")
    xr.testing.assert_allclose(own["mean"], idata["posterior"]["p"].mean(("chain", "draw")))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"var_name": "q"}, "`var_name` got 'q'"),
        ({"data": {"z": NEW}}, "`data` got 'z'"),
        ({"data": {"x": NEW[:, :2]}}, "'feature'"),
        ({"data": {"x": NEW[0]}}, r"`x` has shape \(3,\)"),
        ({"data": {"x": np.where(NEW[2, 1] == NEW, np.nan, NEW)}}, r"`x` holds NaN .* \[2, 1\]"),
        ({"coords": {"row": [1, 2]}}, "2 labels"),
        ({"method": "fast"}, "`method`"),
        ({"var_name": "running", "method": "quadrature"}, "one linear predictor"),
        ({"var_name": "square", "method": "probit"}, "logistic"),
        ({"coords": {"feature": list("cba")}}, "cannot change the labels of 'feature'"),
        ({"model": logistic_model(~Y)}, "another model: `y` differ in their observed values"),
    ],
)
def test_bad_input_names_its_cause(fitted, arguments, message):
    model, idata = fitted
    with pytest.raises(ValueError, match=message):
        predict(idata, **{"var_name": "p", "data": {"x": NEW}, "model": model} | arguments)


@pytest.mark.parametrize(("power", "method"), [(0, "quadrature"), (1, "draws")])
def test_a_scalar_beside_the_predictor_is_fixed_only_where_it_cancels(power, method):
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        x, shape = pm.Data("x", rng.normal(size=200)), pm.LogNormal("shape")
        rate = shape * pm.math.exp(pm.Normal("intercept") + pm.Normal("slope") * x)
        pm.Gamma("y", shape, rate, observed=rng.gamma(3, 1 / 3, 200))
        pm.Deterministic("mean", shape ** (1 + power) / rate)
    result = fit(model)
    found, draws = predict(result, "mean", model=model), draws_of(result, "mean")
    assert found.attrs["method"] == method
    np.testing.assert_allclose((found["mean"] - draws.mean(axis=0)) / draws.std(axis=0), 0, atol=0.02)
    np.testing.assert_allclose(found["sd"], draws.std(axis=0), rtol=0.1)
