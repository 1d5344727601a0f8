"""Models and explainers of curves."""
