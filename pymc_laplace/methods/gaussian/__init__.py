"""The Gaussian at a mode, and the search for that mode."""
