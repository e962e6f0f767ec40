"""A fit leaves the model, its data and the process as it found them."""

import contextlib
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

from pymc_laplace import LaplaceError
from tests.helpers import eight_schools, fit, logistic_model


def separated():
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Flat("slope") * pm.Data("x", [-1.0, 1]), observed=[0, 1])
    return model


def snapshot(model):
    return {
        "graphs": pytensor.dprint(model.basic_RVs + model.deterministics, file="str"),
        "names": list(model.named_vars),
        "initvals": repr(model.rvs_to_initial_values),
        "data": [variable.get_value().tobytes() for variable in model.data_vars],
        "observations": [model.rvs_to_values[rv].data.tobytes() for rv in model.observed_RVs],
        "config": [str(getattr(pytensor.config, name)) for name in ("mode", "floatX", "linker", "optimizer", "cxx")],
        "errors": np.geterr(),
        "random state": repr(np.random.get_state()),  # noqa: NPY002
        "filters": list(warnings.filters),
        "context": pm.Model.get_context(error_if_none=False),
    }


@pytest.mark.parametrize("build", [lambda: logistic_model()[0], lambda: eight_schools(False), separated])
def test_nothing_changes(build):
    model = build()
    before = snapshot(model)
    with pytest.raises(LaplaceError) if build is separated else contextlib.nullcontext():
        fit(model, draws=20, random_seed=None)
    assert snapshot(model) == before


def test_the_result_shares_no_memory_with_the_model():
    model = logistic_model()[0]
    before, result = snapshot(model), fit(model, draws=20)
    result["constant_data"]["x"].values[:] = 7
    result["observed_data"]["y"].values[:] = 7
    assert snapshot(model) == before


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("build", [lambda: logistic_model(rows=8)[0], lambda: eight_schools(True)])
def test_strict_numpy_errors_and_warnings_do_not_disturb_a_fit(build):
    model = build()
    with np.errstate(all="raise"):
        assert fit(model, draws=20)["laplace"].attrs["passed"]


def test_interrupt_leaves_the_model_usable():
    calls = []

    @pytensor.wrap_py([pt.dscalar], [pt.dscalar])
    def identity(x):
        calls.append(x)
        if len(calls) == 20:
            raise KeyboardInterrupt
        return np.array(x)

    with pm.Model():
        pm.Normal("y", identity(pm.Normal("x")), observed=2)
        with pytest.raises(KeyboardInterrupt):
            fit(draws=20)
        assert len(calls) == 20
        assert fit(draws=20)["laplace_mode"]["x"].item() == pytest.approx(1, abs=1e-3)


def test_fits_in_threads_equal_fits_in_turn():
    models = [logistic_model()[0], eight_schools(True)] * 2
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda model: fit(model, draws=50), models))
    for model, result in zip(models, results, strict=True):
        assert result.equals(fit(model, draws=50))


def test_own_threads_change_nothing_and_do_not_outlive_the_fit(monkeypatch):
    model, results = logistic_model(rows=10_000)[0], []
    before = threading.active_count()
    for limit in ("1", "2"):
        monkeypatch.setenv("OMP_NUM_THREADS", limit)
        results.append(fit(model, store_lp=True)["sample_stats"]["lp"].to_numpy())
    np.testing.assert_array_equal(*results)
    assert threading.active_count() == before
