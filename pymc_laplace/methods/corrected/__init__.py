"""A Gaussian corrected by gradients and along its marginals."""
