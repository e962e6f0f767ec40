"""Fast, self-checking Laplace approximations and model evidence for PyMC."""

from pymc_laplace.analysis.cross_validation.verb import cross_validate
from pymc_laplace.analysis.plots import plot_compare, plot_marginals, plot_slices
from pymc_laplace.analysis.prediction.verb import predict
from pymc_laplace.analysis.validation import validate
from pymc_laplace.comparison import compare
from pymc_laplace.errors import LaplaceError, LaplaceWarning
from pymc_laplace.fit import Laplace, fit_laplace
from pymc_laplace.result.report import report

__all__ = [
    "Laplace",
    "LaplaceError",
    "LaplaceWarning",
    "compare",
    "cross_validate",
    "fit_laplace",
    "plot_compare",
    "plot_marginals",
    "plot_slices",
    "predict",
    "report",
    "validate",
]
