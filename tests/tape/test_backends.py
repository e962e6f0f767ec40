"""Numba and JAX against the tape, which other tests hold to PyTensor."""

import subprocess
import sys

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.compile.mode import get_mode

from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.graphs import ModelGraphs
from pymc_laplace.tape import in_float64, quickest
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.lower import backends
from tests.helpers import density_of, eight_schools, fit, logistic_model

RNG = np.random.default_rng(0)
X, GROUP = RNG.normal(size=(1_100, 3)), RNG.integers(7, size=1_100)


def softmax_in_groups():
    with pm.Model() as model:
        effects = pm.HalfNormal("sd") * pm.Normal("z", shape=(7, 2))
        logits = pt.concatenate([np.zeros((len(X), 1)), X @ pm.Normal("beta", shape=(3, 2)) + effects[GROUP]], axis=1)
        pm.Categorical("y", logit_p=logits, observed=GROUP % 3)
    return model


def curve():
    with pm.Model() as model:
        pm.Normal("y", 1 / (1 + (X @ pm.Normal("beta", shape=3)) ** 2), observed=X[:, 0])
    return model


def gaussian_process():
    with pm.Model() as model:
        kernel = pm.gp.cov.ExpQuad(1, pm.LogNormal("length"))
        pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", X[:8, :1], X[:8, 1], pm.HalfNormal("sigma"))
    return model


@pytest.mark.parametrize(
    ("backend", "build"), [("numba", curve), ("jax", softmax_in_groups), ("jax", gaussian_process)]
)
def test_a_batch_and_the_hessian_are_the_tapes(backend, build):
    bound, options = BoundModel(ModelGraphs(build())), {"mode": get_mode(backend)}
    points = np.random.default_rng(1).normal(0, 0.5, (150, bound.space.size))
    with in_float64(options):
        compiled = bound.density_on(options)
        for ours, theirs in zip(compiled.logp_grad(points), bound.density.logp_grad(points), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-9)
        np.testing.assert_allclose(*(x.precision(points[0]).dense() for x in (compiled, bound.density)), atol=1e-8)
    if build is not gaussian_process:
        assert all(node.size == 1 for node in compiled._gradient.function.program._rest._nodes)
        assert any(node.primitive is prim.GRAM for node in compiled._curvature[0]._program._own) == (backend == "jax")


@pytest.mark.parametrize("backend", ["numba", "jax"])
@pytest.mark.parametrize("method", ["auto", "nested"])
def test_backends_give_the_default_answer(backend, method, monkeypatch):
    model = eight_schools(False) if method == "nested" else logistic_model()[0]
    linkers, compile_for = set(), backends.CompiledProgram._compile

    def recording(program, length):
        linkers.add(type(get_mode(program._backend.compile_kwargs["mode"]).linker).__name__)
        return compile_for(program, length)

    monkeypatch.setattr(backends.CompiledProgram, "_compile", recording)
    default, compiled = fit(model, method=method), fit(model, method=method, backend=backend)
    assert linkers == {{"numba": "NumbaLinker", "jax": "JAXLinker"}[backend]}
    assert compiled["laplace"].attrs["method"] == default["laplace"].attrs["method"]
    assert float(compiled["laplace"]["log_evidence"]) == pytest.approx(float(default["laplace"]["log_evidence"]))
    for name, draws in default["posterior"].data_vars.items():
        np.testing.assert_allclose(compiled["posterior"][name], draws, atol=1e-3)


def test_the_default_turns_to_numba_only_for_much_arithmetic(monkeypatch):
    density, points = density_of(curve()), RNG.normal(size=(150, 3))
    program, expected = density._logp.program, density.logp(points)
    assert quickest(program, 4_000) is program
    assert quickest(program, 10**8) is not program
    assert quickest(other := density_of(logistic_model()[0])._logp.program, 10**10) is other
    monkeypatch.setattr(backends, "_COMPILING", 0)
    monkeypatch.setattr(backends, "_COMPILING_A_NODE", 0)
    np.testing.assert_allclose(density.logp(points), expected)


def test_jax_keeps_its_settings():
    script = """
import jax, pymc as pm, pymc_laplace
before = dict(jax.config.values)
with pm.Model():
    pm.Normal("y", pm.Normal("x"), observed=[1 + 1e-10])
    mode = pymc_laplace.fit_laplace(backend="jax")["laplace"]["mode"].item()
assert abs(2 * mode - 1 - 1e-10) < 1e-14, mode
assert before.items() <= jax.config.values.items() and not jax.config.jax_enable_x64
"""
    subprocess.run([sys.executable, "-c", script], check=True)
