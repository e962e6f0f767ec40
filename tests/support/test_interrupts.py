"""Ctrl-C ends a fit or a validation with KeyboardInterrupt, although the samplers catch it."""

import multiprocessing
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pymc as pm
import pytest

from pymc_laplace import validate
from pymc_laplace.support.interrupts import sample_to_the_end
from tests.helpers import PYTHON_MODE, fit

QUICK = {"tune": 10, "cores": 1, "nuts_sampler": "pymc", "progressbar": False, "compile_kwargs": {"mode": PYTHON_MODE}}


@pytest.fixture
def model():
    """With Python's own handler, which a background job lacks. It must still be in place afterwards."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pm.Model() as model:
        pm.Normal("x")
    yield model
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


@pytest.fixture
def ctrl_c(monkeypatch):
    """Sends the signal as the sampler records a given draw. Returns the list of draws that it recorded."""

    def at(count):
        recorded, record = [], pm.backends.NDArray.record

        def counting(*args, **kwargs):
            recorded.append(record(*args, **kwargs))
            if len(recorded) == count:
                signal.raise_signal(signal.SIGINT)

        monkeypatch.setattr(pm.backends.NDArray, "record", counting)
        return recorded

    return at


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(("cores", "count"), [(1, 3), (1, 45), (2, 45)], ids=["tuning", "second chain", "parallel"])
def test_the_fallback_stops_at_once(model, ctrl_c, cores, count):
    recorded = ctrl_c(count)
    with pytest.raises(KeyboardInterrupt):
        fit(model, method="nuts", draws=20, nuts_kwargs=QUICK | {"cores": cores})
    assert len(recorded) == count
    assert not multiprocessing.active_children()


def test_the_reference_stops_at_once(model, ctrl_c):
    result, recorded = fit(model), ctrl_c(45)
    with pytest.raises(KeyboardInterrupt):
        validate(result, model=model, nuts_kwargs=QUICK | {"draws": 20})
    assert len(recorded) == 45


def test_nutpie_is_cancelled(model, monkeypatch):
    """Its own handling of the interrupt runs, around a sampler that needs no compiler."""
    nutpie, calls = pytest.importorskip("nutpie"), []
    sampler = SimpleNamespace(
        wait=lambda: signal.raise_signal(signal.SIGINT),
        abort=lambda: calls.append("kept its draws"),
        cancel=lambda: calls.append("cancelled"),
    )
    monkeypatch.setattr(nutpie, "compile_pymc_model", lambda *_, **__: SimpleNamespace(n_dim=1))
    monkeypatch.setattr(sys.modules["nutpie.sample"], "_BackgroundSampler", lambda *_, **__: sampler)
    with pytest.raises(KeyboardInterrupt):
        fit(model, method="nuts", nuts_kwargs={"nuts_sampler": "nutpie"})
    assert calls == ["cancelled"]


def test_an_interrupt_from_a_callback_counts(model):
    def stop(trace, draw):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(model, method="nuts", draws=20, nuts_kwargs=QUICK | {"callback": stop})


def test_in_another_thread_a_short_run_gives_it_away(model, monkeypatch):
    def run():
        return sample_to_the_end(model=model, chains=2, draws=20, compute_convergence_checks=False, **QUICK)

    with ThreadPoolExecutor(1) as pool:
        whole = pool.submit(run).result()
        monkeypatch.setattr(pm, "sample", lambda **_: whole.isel(chain=[0]))
        assert isinstance(pool.submit(run).exception(), KeyboardInterrupt)
