"""Which method runs, and why one was refused."""
