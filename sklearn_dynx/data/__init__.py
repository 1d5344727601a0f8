"""Readers of signals, curves, sequences and tables, and their codecs."""
