import numpy as np
import pymc as pm
import pytest

from pymc_laplace.contracts.fit import Check, Estimate, Fit
from pymc_laplace.methods.modes.mirrors import with_mirror_image
from tests.helpers import density_of


@pytest.mark.parametrize("reached", [0.0, 0.3, 1.0])
def test_a_mirror_image_gets_its_share_however_much_of_it_was_reached(reached):
    with pm.Model() as model:
        pm.NormalMixture("x", [0.7, 0.3], [6, -6], 1)
    rng, found = np.random.default_rng(0), 0.7 + 0.3 * reached
    draws = rng.normal(rng.choice([6, -6], (8000, 1), p=[0.7 / found, 0.3 * reached / found]))
    fit = with_mirror_image(
        density_of(model), Fit(draws, Check(ess=8000), Estimate(np.log(found), 0)), -np.ones(1), rng
    )
    assert fit.check.passed
    assert (fit.draws < 0).mean() == pytest.approx(0.3, abs=0.015)
    assert fit.log_normalizer.value == pytest.approx(0, abs=0.015)
