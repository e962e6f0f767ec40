import numpy as np
import pymc as pm

from pymc_laplace.methods.gaussian.laplace import rough_gaussian
from pymc_laplace.methods.gaussian.newton import Ending, climb
from tests.helpers import density_of


def test_a_search_slides_along_an_oblique_wall():
    with pm.Model() as model:
        x = pm.Normal("x", [0, 0, 3], shape=3)
        pm.Potential("wall", pm.math.switch(x[0] + 2 * x[1] > 5, 0, -np.inf))
    density = density_of(model)
    with np.errstate(all="ignore"):
        end = climb(density, np.array([9.0, 0.0, -8.0]))
        covariance = rough_gaussian(density, end).factor.covariance
    assert end.ending is Ending.STUCK
    np.testing.assert_allclose(end.point, [1, 2, 3], atol=0.05)
    along = np.array([2, -1, 0]) / np.sqrt(5)
    np.testing.assert_allclose(along @ np.linalg.solve(covariance, along), 1, rtol=0.1)
