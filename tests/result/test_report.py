import re
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
import xarray as xr

from pymc_laplace import LaplaceError, LaplaceWarning, compare, report
from pymc_laplace.support import progress
from tests.helpers import eight_schools, fit


def one_skewed_rate():
    with pm.Model(coords={"shop": ["busy", "quiet"]}) as model:
        pm.Normal("other", shape=3)
        pm.Poisson("sales", pm.Exponential("rate", 0.01, dims="shop"), observed=[5000, 1])
    return model


def two_modes():
    with pm.Model() as model:
        pm.Normal("other")
        pm.Normal("y", pm.Normal("root", 0.5, 2) ** 2 + 0.1 * model["root"], 0.3, observed=4)
    return model


def words(result):
    return " ".join(report(result).split())


def test_a_fit_prints_one_line_unless_told_not_to(capsys, monkeypatch):
    monkeypatch.setattr(progress, "PATIENCE", 1e6)
    fit(one_skewed_rate())
    assert capsys.readouterr() == ("", "")
    evidence = float(fit(one_skewed_rate(), progressbar=True)["laplace"]["log_evidence"])
    line = rf"fit_laplace: method 'corrected', check passed, log evidence {evidence:.2f} ± 0\.\d\d, \d+\.\d\d s"
    assert re.fullmatch(line, capsys.readouterr().out.strip())


def test_a_saved_result_gives_the_same_report(tmp_path, capsys):
    result = fit(eight_schools(True))
    result.to_netcdf(tmp_path / "fit.nc")
    text = report(tmp_path / "fit.nc")
    assert capsys.readouterr().out == text + "\n"
    assert text == report(result)
    assert re.search(r"Integrated out +`mu`, `theta`", text)
    assert not re.search(r"\bnan\b|fingerprint|[0-9a-f]{16}", text, re.IGNORECASE)


def test_a_result_of_the_first_release_has_a_report():
    assert "Passed" in report(xr.load_datatree(Path(__file__).parents[1] / "data" / "format_1.nc"))


def test_a_failure_names_the_variable_and_a_remedy():
    with pytest.warns(LaplaceWarning, match=r"worst in `rate\[quiet\]`"):
        text = words(fit(one_skewed_rate(), method="gaussian", fallback="warn"))
    assert "FAILED" in text
    assert "least accurate variable is `rate[quiet]`" in text
    assert "A firmer prior on `rate[quiet]`" in text
    assert "±" not in text


def test_modes_and_what_they_ruled_out():
    text = words(fit(two_modes()))
    assert "Modes Found 2 modes" in text
    assert "Tried before The posterior has 2 modes (in `root`). Ordering or bounding `root`" in text


def test_a_nested_refusal_names_both_blocks():
    with pm.Model():
        pm.Normal("y", pm.Normal("effect", 0, pm.HalfNormal("scale", shape=30)), observed=np.zeros(30))
        with pytest.raises(
            LaplaceError, match=r"hyperparameters `scale`, latent block `effect`.*Firmer priors on `scale`"
        ):
            fit(method="nested", latent=["effect"])


def test_no_evidence_is_said_in_words():
    with pm.Model():
        pm.Normal("y", pm.Flat("mean"), observed=[0.0, 1.0])
        text = words(fit())
    assert "No log evidence" in text
    assert "nan" not in text.lower()


def test_compare_prints_no_empty_column():
    table = compare({form: fit(eight_schools(form == "centred"), method="nested") for form in ("centred", "not")})
    assert table["bic"].isna().all()
    for shown in (repr(table), str(table), table._repr_html_()):
        assert "NaN" not in shown
        assert "log_evidence" in shown
