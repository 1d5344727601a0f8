"""Generators of synthetic data with a known ground truth, and readers of benchmark files."""

from sklearn_dynx.datasets.automata import make_automaton_sequences
from sklearn_dynx.datasets.competitions import (
    load_pautomac_model,
    load_pautomac_solution,
    load_sequences,
    load_spice_targets,
)
from sklearn_dynx.datasets.feedback_system import make_feedback_system
from sklearn_dynx.datasets.signatures import make_signatures

__all__ = [
    "load_pautomac_model",
    "load_pautomac_solution",
    "load_sequences",
    "load_spice_targets",
    "make_automaton_sequences",
    "make_feedback_system",
    "make_signatures",
]
