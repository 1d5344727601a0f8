"""Models and explainers of symbol sequences."""
