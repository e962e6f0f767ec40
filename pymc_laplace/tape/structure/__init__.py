"""What can be proved of a tape: its constraints, degree, convexity and rows."""
