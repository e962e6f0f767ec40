"""Ways to find a true posterior, none of which uses `pymc_laplace`."""
