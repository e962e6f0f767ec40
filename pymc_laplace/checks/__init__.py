"""The verdict on an approximation, whichever method made it."""
