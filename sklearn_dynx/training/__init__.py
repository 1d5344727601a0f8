"""The skorch wrapper, the optimizers and the parametric machine."""
