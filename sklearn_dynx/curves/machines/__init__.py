"""Parametric machines that classify or regress curves."""
