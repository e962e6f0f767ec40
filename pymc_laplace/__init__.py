"""Fast, self-checking Laplace approximations and model evidence for PyMC."""

from pymc_laplace.comparison import compare
from pymc_laplace.errors import LaplaceError, LaplaceWarning
from pymc_laplace.fit import Laplace, fit_laplace
from pymc_laplace.plots import plot_compare, plot_marginals, plot_slices
from pymc_laplace.prediction import predict
from pymc_laplace.validation import validate

__all__ = [
    "Laplace",
    "LaplaceError",
    "LaplaceWarning",
    "compare",
    "fit_laplace",
    "plot_compare",
    "plot_marginals",
    "plot_slices",
    "predict",
    "validate",
]
