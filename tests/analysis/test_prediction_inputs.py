"""`predict` reads data and draws as people bring them, or says what is wrong with them."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor.sparse
import pytest
import xarray as xr
from scipy import sparse

from pymc_laplace import predict
from tests.helpers import draws_of, fit

FEATURES, GROUPS, ROWS = ["age", "dose", "size"], ["north", "south", "west"], list("abcdef")
RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(2, 6, 3))
GROUP, YEARS = np.array([2, 0, 1, 1, 0, 2]), np.arange(6)
DATA = {"x": NEW, "group": GROUP[::-1], "years": YEARS + 1}


@pytest.fixture(scope="module")
def fitted():
    with pm.Model(coords={"feature": FEATURES, "region": GROUPS, "row": ROWS}) as model:
        x = pm.Data("x", X, dims=("row", "feature"))
        group, years = pm.Data("group", GROUP, dims="row"), pm.Data("years", YEARS, dims="row")
        slopes = pm.Normal("slopes", np.arange(9).reshape(3, 3), dims=("region", "feature"))
        mu = pm.Deterministic("mu", (slopes[group] * x).sum(axis=1) + 3 * years**2, dims="row")
        pm.Deterministic("total", mu.sum())
        pm.Deterministic("previous", slopes[group - years // 10, 0], dims="row")
        pm.Deterministic("wrapped", slopes[group - 1, 0], dims="row")
        pm.Deterministic("cast", slopes[group.astype("int64"), pm.Data("code", GROUP * 1.0).astype("int64")])
        pm.Normal("y", mu, observed=3.0 * YEARS**2, dims="row")
    return model, fit(model, draws=50)


def mean_of(fitted, name="mu", result=None, **data):
    return predict(fitted[1] if result is None else result, name, data, model=fitted[0], method="draws")["mean"]


def truth(result, x=X, group=GROUP, years=YEARS):
    return (draws_of(result, "slopes").mean(axis=0)[group] * x).sum(axis=1) + 3 * np.asarray(years) ** 2


def with_posterior(result, change):
    changed = result.copy()
    changed["posterior"] = change(result["posterior"].to_dataset())
    return changed


@pytest.mark.parametrize(
    "change",
    [
        lambda posterior: posterior.isel(region=[2, 0, 1], feature=[1, 0, 2]),
        lambda posterior: posterior.transpose("feature", "draw", "region", "chain", ...),
        lambda posterior: posterior.drop_vars(["region", "feature"]),
        lambda posterior: posterior.rename(region="area").transpose("feature", ...),
        lambda posterior: az.extract(posterior).reset_index("sample"),
    ],
)
def test_the_posterior_is_read_by_label(fitted, change):
    found = mean_of(fitted, result=with_posterior(fitted[1], change), **DATA)
    np.testing.assert_allclose(found, truth(fitted[1], **DATA))


@pytest.mark.parametrize("selection", [{"draw": slice(None, None, 7)}, {"chain": 2}, {"chain": 1, "draw": 3}])
def test_some_of_the_draws_will_do(fitted, selection):
    result = fitted[1].isel(selection)
    mu = result["posterior"]["mu"]
    np.testing.assert_allclose(mean_of(fitted, result=result), mu.mean(set(mu.dims) - {"row"}))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda posterior: posterior.isel(region=[0, 1]), r"`slopes`.*\(2, 3\)"),
        (lambda posterior: posterior.isel(region=0), r"`slopes`.*\(3,\)"),
        (lambda posterior: posterior.isel(region=[0, 0, 1]), "labels `north`, `north`, `south` along 'region'"),
        (lambda posterior: posterior.where(posterior["total"] > posterior["total"].mean()), "NaN"),
        (lambda posterior: posterior.isel(draw=[]), "no draws"),
    ],
)
def test_a_posterior_with_gaps_is_refused(fitted, change, message):
    with pytest.raises(ValueError, match=message):
        mean_of(fitted, result=with_posterior(fitted[1], change))


FRAME = pd.DataFrame(NEW, [9, 4, 7, 0, 1, 3], FEATURES)
LABELLED = xr.DataArray(NEW, {"row": list("uvwxyz"), "feature": FEATURES})


@pytest.mark.parametrize(
    "given",
    [
        {"x": FRAME[["size", "age", "dose"]]},
        {"x": FRAME.convert_dtypes()},
        {"x": pd.DataFrame(NEW)},
        {"x": LABELLED.isel(feature=[2, 0, 1]).T},
        {"x": xr.DataArray(NEW.T, dims=("feature", "patient"))},
        {"x": LABELLED, "years": xr.DataArray(YEARS + 1, {"row": list("uvwxyz")})[::-1]},
        {"x": np.ma.masked_array(NEW, False)},
        {"x": sparse.csr_array(NEW)},
        {"group": pd.Series(GROUP[::-1], dtype="Int64")},
        {"group": pd.Categorical(GROUP[::-1], categories=[2, 0, 1])},
        {"group": GROUP[::-1].astype(float)},
        {"group": pd.Series(GROUP)[::-1], "years": list(YEARS + 1)},
    ],
)
def test_containers_give_the_clean_result(fitted, given):
    np.testing.assert_allclose(mean_of(fitted, **DATA | given), truth(fitted[1], **DATA))


def test_rows_keep_their_order_unless_the_models_own_data_fix_it(fitted):
    backwards = pd.DataFrame(NEW, ROWS, FEATURES)[::-1]
    found = mean_of(fitted, x=backwards, group=GROUP, years=YEARS)
    np.testing.assert_allclose(found, truth(fitted[1], x=NEW[::-1]))
    assert list(found["row"].values) == ROWS[::-1]
    found = mean_of(fitted, x=backwards)
    np.testing.assert_allclose(found, truth(fitted[1], x=NEW))
    assert list(found["row"].values) == ROWS


@pytest.mark.parametrize("years", [YEARS + 0.7, YEARS * 10**6])
def test_whole_number_data_may_take_other_values(fitted, years):
    np.testing.assert_allclose(mean_of(fitted, years=years), truth(fitted[1], years=years))


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("mu", {"years": np.ma.masked_equal(YEARS, 4)}, r"`years`.*masked.*\[4\]"),
        ("mu", {"x": list(np.ma.masked_equal(NEW, NEW[1, 2]))}, r"`x`.*masked.*\[1, 2\]"),
        ("mu", {"group": pd.array([0, 1, None, 0, 1, 2], "Int64")}, r"`group`.*missing.*\[2\]"),
        ("mu", {"x": FRAME.convert_dtypes().mask(NEW[3, 0] == FRAME)}, r"`x`.*missing.*\[3, 0\]"),
        ("mu", {"x": FRAME.rename(columns={"age": "height"})}, "labels `height`, `dose`, `size` along 'feature'"),
        ("mu", {"group": pd.Categorical(list("012012"))}, "`group` must be numbers"),
        ("mu", {"years": pd.date_range("2020", periods=6)}, "`years` must be numbers"),
        ("mu", {"years": YEARS + 1j}, "`years` must be numbers"),
        ("mu", {"group": [0, 1.7, 0, 0, 0, 0]}, "`group` must be whole numbers"),
        ("cast", {"group": GROUP / 2}, "`group` must be whole numbers"),
        ("cast", {"code": GROUP / 2}, "`code` gives a fractional index"),
        ("mu", {"group": [0, 3, 0, 0, 0, 0]}, "`group`.*out of bounds"),
        ("mu", {"group": [0, -1, 0, 0, 0, 0]}, "`group` gives a negative index"),
        ("previous", {"years": YEARS + 10}, "`years` gives a negative index"),
    ],
)
def test_unusable_values_are_refused(fitted, name, given, message):
    with pytest.raises(ValueError, match=message):
        mean_of(fitted, name, **given)


def test_a_model_that_counts_from_the_end_may_go_on_doing_so(fitted):
    slopes = draws_of(fitted[1], "slopes").mean(axis=0)
    np.testing.assert_allclose(mean_of(fitted, "wrapped", group=[0, 2]), slopes[[2, 1], 0])


@pytest.mark.parametrize("method", ["auto", "draws", "quadrature"])
def test_no_rows_give_an_empty_prediction(fitted, method):
    data = {"x": FRAME[:0], "group": [], "years": []}
    found = predict(fitted[1], "y", data, model=fitted[0], method=method)
    assert dict(found.sizes) == {"row": 0}
    assert mean_of(fitted, "total", **data) == 0


def test_an_index_by_named_dimensions():
    with pm.Model(coords={"region": GROUPS, "row": ROWS}) as model:
        level = pmd.Normal("level", xr.DataArray([0.0, 10, 20], dims="region"), 0.01)
        pmd.Deterministic("mu", level.isel(region=pmd.Data("group", GROUP, dims="row")))
    fitted = model, fit(model, draws=50)
    np.testing.assert_allclose(mean_of(fitted, group=[2.0, 0]), [20, 0], atol=0.01)
    for group, message in (([1.7], "whole numbers"), ([-1], "negative index")):
        with pytest.raises(ValueError, match=message):
            mean_of(fitted, group=group)


def test_sparse_data():
    with pm.Model() as model:
        x = pm.Data("x", sparse.csr_matrix(X))
        pm.Deterministic("mu", pytensor.sparse.dot(x, pm.Normal("w", shape=(3, 1)))[:, 0])
    fitted = model, fit(model, draws=50)
    for x in (NEW, sparse.coo_array(NEW)):
        np.testing.assert_allclose(mean_of(fitted, x=x), NEW @ draws_of(fitted[1], "w").mean(axis=0)[:, 0])
    with pytest.raises(ValueError, match=r"NaN.*\[0, 1\]"):
        mean_of(fitted, x=sparse.csr_array([[0, np.nan, 1]]))
