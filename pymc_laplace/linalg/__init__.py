"""Dense, sparse and low-rank precision matrices behind one interface. Vectors are the rows of an array."""
