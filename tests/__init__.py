"""A regular package, so that a stray `tests` in site-packages cannot shadow it."""
