"""Automata extracted from a language model."""
