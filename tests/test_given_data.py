"""`data=` in memory: the fit of a model that was built on those data."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

from pymc_laplace import Laplace, cross_validate, predict
from tests.helpers import fit

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 2))
Y = RNG.poisson(np.exp(X @ [0.5, -0.5]))
NAMES = [f"r{k}" for k in range(60)]


def built_on(rows, labels=None):
    with pm.Model(coords={"row": labels or range(rows), "column": ["a", "b"]}) as model:
        x, seen = pm.Data("x", X[:rows], dims=("row", "column")), pm.Data("seen", Y[:rows])
        rate = pm.Deterministic("rate", pm.math.exp(x @ pm.Normal("beta", dims="column")), dims="row")
        pm.Poisson("y", rate, observed=seen, dims="row")
    return model


def assert_same(one, other):
    for group in ("posterior", "observed_data", "constant_data"):
        xr.testing.assert_allclose(one[group].to_dataset(), other[group].to_dataset())


def test_it_is_the_fit_of_those_data_and_leaves_the_model_alone():
    model = built_on(5)
    result = fit(model, data={"x": X, model["seen"]: Y.astype(float)})
    assert_same(result, fit(built_on(60)))
    assert (model["x"].get_value().shape, model.coords["row"]) == ((5, 2), tuple(range(5)))
    fitter = Laplace(model)
    fitter.fit(data={"x": X, "seen": Y}, progressbar=False)
    assert fitter.fit(progressbar=False)["posterior"].sizes["row"] == 5


def test_labelled_rows_and_columns_are_matched():
    frame = pd.DataFrame(X, NAMES, ["a", "b"]).convert_dtypes()
    data = {"x": frame[["b", "a"]], "seen": pd.Series(Y, NAMES).sample(frac=1, random_state=0)}
    assert_same(fit(built_on(5), data=data), fit(built_on(60, NAMES)))


def test_later_calls_use_the_fitted_data():
    small, whole = built_on(5), built_on(60)
    result, expected = fit(small, data={"x": X, "seen": Y}), fit(whole)
    pairs = (result, small), (expected, whole)
    xr.testing.assert_allclose(*(predict(run, "y", model=model, random_seed=0) for run, model in pairs))
    ours, theirs = (cross_validate(run, model=model, random_seed=0).elpd for run, model in pairs)
    assert ours == pytest.approx(theirs)


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        ([X], TypeError, "must be a dict"),
        ({"xx": X}, ValueError, "Did you mean 'x'"),
        ({"x": X[:, 0]}, ValueError, r"`x` has shape \(60,\)"),
        ({"x": X, "seen": Y[:50]}, ValueError, "two lengths: 60 in `x`, 50 in `seen`"),
        ({"x": X, "seen": np.ma.masked_equal(Y, 0)}, ValueError, "`seen` holds NaN.*masked"),
        ({"x": X, "seen": Y + 0.5}, ValueError, "`seen` must be whole numbers"),
        ({"x": pd.DataFrame(X, columns=["a", "c"]), "seen": Y}, ValueError, "`x` has the labels"),
        ({"x": X}, Exception, "`y` cannot be computed"),
    ],
)
def test_bad_data_are_named(data, error, message):
    with pytest.raises(error, match=message):
        fit(built_on(5), data=data)
