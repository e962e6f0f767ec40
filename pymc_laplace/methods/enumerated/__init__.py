"""Many configurations of discrete values, each with a Gaussian for the continuous ones, fitted as one batch."""
