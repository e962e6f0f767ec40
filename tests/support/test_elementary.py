"""The compiled functions, against NumPy's in extended precision."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pymc_laplace.support import elementary

TRUTHS = {
    "exp": np.exp,
    "log": np.log,
    "log1p": np.log1p,
    "softplus": lambda x: np.logaddexp(0, x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


@pytest.fixture(autouse=True, scope="module")
def compiled_on_any_processor():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(elementary, "is_numpy_quick", lambda: False)
        yield


@np.errstate(all="ignore")
def assert_accurate(name, x):
    info, found = np.finfo(x.dtype), getattr(elementary, name)(x)
    assert found.dtype == x.dtype
    slack = info.tiny if name == "sigmoid" else 4 * info.smallest_subnormal
    np.testing.assert_allclose(found, TRUTHS[name](x.astype(np.longdouble)).astype(x.dtype), 3 * info.eps, slack)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", TRUTHS)
def test_every_range_and_special_value(name, dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    any_bits = np.frombuffer(rng.bytes(400_000), dtype)
    special = [0, 1, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal, 1 - info.epsneg, np.log(info.max)]
    ordinary = np.concatenate([rng.uniform(0, end, 20_001) for end in (0.01, 3, 110, 760)] + [special]).astype(dtype)
    assert_accurate(name, np.concatenate([any_bits, ordinary, -ordinary]))


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.permutations(range(3)), st.sampled_from([1, -1, 2]), st.integers(0, 17), st.booleans())
def test_any_layout_and_length(axes, step, extra, is_broadcast):
    x = np.random.default_rng(0).normal(size=(3, 5, 1200 + extra))[..., ::step]
    x = (np.broadcast_to(x[:1], x.shape) if is_broadcast else x).transpose(axes)
    before = x.copy()
    assert x.size >= elementary.FEWEST_ELEMENTS
    assert_accurate("exp", x)
    np.testing.assert_array_equal(x, before)
