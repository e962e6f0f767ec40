"""What reads a result: prediction, validation and plots."""
