"""Scores, scorers and model checks."""

from sklearn_dynx.model_selection.scorers import (
    NotApplicableError,
    deletion_score,
    fidelity_score,
    infidelity_score,
    model_score,
    probe_fidelity_score,
    recovery_scorer,
)
from sklearn_dynx.sequences.metrics import (
    kl_divergence,
    ndcg,
    pautomac_perplexity,
    top_symbol_disagreement,
)
from sklearn_dynx.signals.displays import ResidualCorrelationDisplay, SimulationDisplay
from sklearn_dynx.signals.scoring import simulation_scorer

__all__ = [
    "NotApplicableError",
    "ResidualCorrelationDisplay",
    "SimulationDisplay",
    "deletion_score",
    "fidelity_score",
    "infidelity_score",
    "kl_divergence",
    "model_score",
    "ndcg",
    "pautomac_perplexity",
    "probe_fidelity_score",
    "recovery_scorer",
    "simulation_scorer",
    "top_symbol_disagreement",
]
