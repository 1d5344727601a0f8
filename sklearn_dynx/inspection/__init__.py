"""Explainers that apply to any kind of data."""
