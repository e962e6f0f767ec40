"""What the methods, the checks and the ladder pass to one another."""
