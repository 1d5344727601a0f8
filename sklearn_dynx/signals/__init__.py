"""Models and explainers of input-output signals."""
