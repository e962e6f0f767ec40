"""The sweep's models, by topic. All data are seeded simulations. Importing a topic registers its models."""

from benchmarks.sweep.case import CASES
from benchmarks.sweep.models import latent, multilevel, nonlinear, regression, smooth, spellings, survival, time_series

__all__ = ["CASES", "latent", "multilevel", "nonlinear", "regression", "smooth", "spellings", "survival", "time_series"]
