"""Volterra series of a fitted model."""
