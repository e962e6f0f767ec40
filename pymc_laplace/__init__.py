"""Fast, self-checking Laplace approximations and model evidence for PyMC."""

from pymc_laplace.errors import LaplaceError, LaplaceWarning
from pymc_laplace.fit import Laplace, fit_laplace

__all__ = ["Laplace", "LaplaceError", "LaplaceWarning", "fit_laplace"]
