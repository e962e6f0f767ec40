"""The contributors' toy method runs, and is checked, once its one line is in the ladder."""

import pymc as pm
import pytest

from pymc_laplace import LaplaceError
from pymc_laplace.ladder import rungs
from tests.helpers import draws_of, fit
from tests.test_docs import ROOT, blocks


def test_a_method_needs_only_its_line_in_the_ladder(monkeypatch):
    page = {}
    exec(blocks(ROOT / "docs" / "contributing.md")[0], page)
    monkeypatch.setitem(rungs.BY_METHOD, "auto", [page["rung"]])
    with pm.Model():
        pm.Normal("x", shape=20)
        assert draws_of(fit(), "x").std() == pytest.approx(1.02, abs=0.008)
    with pm.Model(), pytest.raises(LaplaceError, match="with a wider Gaussian"):
        pm.Gamma("x", 2, 1)
        fit()
