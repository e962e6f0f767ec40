"""Models of the libraries that are built on PyMC. None of those is a dependency."""
