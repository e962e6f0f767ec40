"""The look along marginals, against quadrature."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from pymc_laplace.checks.lines import Surveyor, shape_errors
from pymc_laplace.checks.quantities import Scale
from pymc_laplace.contracts.candidate import Quantities
from tests.helpers import density_of, gaussian


def surveyor_of(odd_one, size=400, place=123):
    """Standard normals around one other variable, under the standard normal approximation."""
    with pm.Model() as model:
        pm.Normal("before", shape=place)
        odd_one()
        pm.Normal("after", shape=size - place - 1)
    approximation, scale = gaussian(np.zeros(size), np.eye(size)), Scale(np.zeros(size), np.ones(size))
    return Surveyor(density_of(model), approximation, Quantities(np.zeros(size)), scale, np.random.default_rng(0))


def shoulder():
    pm.NormalMixture("x", [0.98, 0.02], [0, 0], [1, 10])


def test_a_heavy_tail_is_the_first_suspect_and_fails():
    surveyor = surveyor_of(shoulder)
    assert surveyor.order[0] == 123
    assert shape_errors(surveyor).sd.worst() > 0.3


def test_gaussian_marginals_pass():
    assert shape_errors(surveyor_of(lambda: pm.Normal("x"))).share() < 0.01


def test_a_line_holds_the_marginals_distribution():
    surveyor = surveyor_of(shoulder)
    (line,) = surveyor.follow(*surveyor.directions(np.array([123])))
    edges, masses = line.cells(50)
    truth = 0.98 * stats.norm.cdf(edges[1:]) + 0.02 * stats.norm.cdf(edges[1:], 0, 10)
    np.testing.assert_allclose(np.cumsum(masses), truth, atol=0.003)
    assert masses @ edges[1:] ** 2 == pytest.approx(0.98 + 2, rel=0.03)
