"""The approximations and their checks. They see a model only through the protocols in `target`."""
