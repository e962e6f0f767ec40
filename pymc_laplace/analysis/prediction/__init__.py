"""`predict`: a Deterministic or an expected value, at new data."""
