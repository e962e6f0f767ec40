"""A latent block integrated out at each value of the hyperparameters."""
