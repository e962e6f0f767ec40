import numpy as np
import pytest
from scipy import stats

from pymc_laplace.methods.nested.skew import Skew, bend_for

SCORES = stats.norm.ppf((np.arange(200_000) + 0.5) / 200_000)


@pytest.mark.parametrize("skew", [-0.9, 0.0, 0.3])
def test_bent_scores_have_the_skewness_asked_for(skew):
    bend = Skew(bend_for(np.array(skew)))
    values, slopes = bend(SCORES)
    assert (values.mean(), values.std(), stats.skew(values)) == pytest.approx((0, 1, skew), abs=0.02)
    np.testing.assert_allclose(bend.invert(values), SCORES, atol=1e-9)
    np.testing.assert_allclose(np.gradient(values, SCORES)[9:-9], slopes[9:-9], rtol=1e-3)
