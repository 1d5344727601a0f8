"""NARX and state-space networks."""
