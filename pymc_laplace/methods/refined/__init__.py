"""An approximation's draws moved to the exact posterior by many short Markov chains."""
