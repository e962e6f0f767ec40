from types import SimpleNamespace

import numpy as np
import pytest

from pymc_laplace.methods.modes.scan import scan


def noise(x):
    """Rough at every scale, as rounding errors are."""
    return np.sin(1e15 * x)


def scanned(logp, slope):
    target = SimpleNamespace(size=1, cost=1e6, logp=lambda x: logp(x[:, 0]))
    target.logp_grad = lambda x: (logp(x[:, 0]), slope(x))
    prior = np.random.default_rng(0).uniform(-3, 3, (500, 1))
    return scan(target, np.zeros(1), np.full(1, 0.01), np.zeros(1, int), prior, lambda axis, slopes: slopes[:, 0] ** 2)


def test_rounding_errors_are_no_unseen_modes():
    assert scanned(lambda x: noise(x) - x**2 - 50 * (x != 0), lambda x: 0 * x).is_complete


def test_ripples_too_fine_to_resolve_are():
    assert not scanned(lambda x: np.cos(1e7 * x), lambda x: 0 * x).is_complete


def test_a_narrow_peak_is_found_behind_a_noisy_gradient():
    found = scanned(lambda x: np.cos(400 * x) + 9 * np.sinc(100 * (x - 1.2345)), lambda x: 30 * noise(x))
    assert found.is_complete
    assert found.starts[0, 0] == pytest.approx(1.2345, abs=0.01)
