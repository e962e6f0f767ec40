"""The errors of an interpolated map, where the true one is known."""

import numpy as np
import pytest

from pymc_laplace.checks.interpolation import interpolation_errors
from pymc_laplace.checks.quantities import Scale
from pymc_laplace.contracts.candidate import Quantities
from tests.helpers import gaussian


@pytest.mark.parametrize(
    ("covariance", "failure"),
    [([[1.08, 0], [0, 1]], ""), ([[1.4, 0], [0, 1]], "an sd"), ([[1, 0.1], [0.1, 1]], "a correlation")],
)
def test_each_error_is_held_to_its_own_limit(covariance, failure):
    drawn, rng = gaussian([0, 0], np.eye(2)), np.random.default_rng(0)
    drawn.outright = lambda count, rng: gaussian([0, 0], covariance)
    check = interpolation_errors(drawn, Quantities(np.zeros(2)), Scale(np.zeros(2), np.ones(2)), rng).check()
    assert check.failure.startswith(failure)
    assert check.passed == (not failure)
