"""Random explainers: the baseline of a comparison."""

from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from sklearn_dynx.base.explainer import BaseExplainer
from sklearn_dynx.inspection.feature_explainer import AttributionExplainer
from sklearn_dynx.inspection.view import Rows
from sklearn_dynx.sequences.automata.automaton import Automaton
from sklearn_dynx.sequences.automata.explainer import AutomatonExplainer
from sklearn_dynx.sequences.automata.weighted_automaton import WeightedAutomaton


class RandomAttribution(AttributionExplainer):
    """Assign each feature a random slope, scaled to the standard deviation of the output."""

    def __init__(self, random_state: int = 0) -> None:
        self.random_state = random_state

    def fit(self, model: Any, X: Any, y: Any = None) -> Self:
        """Create the model view, and sample the background rows."""
        self.look_at(model, X)
        self.background_ = self.rows_[self.rows_.sample(100, np.random.default_rng(0))]
        return self

    def attribute(self, rows: Rows, positions: Any) -> dict[str, Any]:
        """Sample random attributions for the rows at `positions`."""
        rng, n_groups = np.random.default_rng(self.random_state), len(self.players_)
        scales = rng.standard_normal((n_groups, 1)) * rows.output.std(axis=0) / np.sqrt(n_groups)
        feature_std = self.players_.compute_mean_values(self.background_).std(axis=0)[:, None]
        values = scales * rng.standard_normal((len(positions), n_groups, 1))
        slopes = np.broadcast_to(
            scales / np.where(feature_std > 0, feature_std, np.inf), values.shape
        )
        base = rows.output[positions] - values.sum(axis=1)
        return {"values": values, "base_values": base, "slopes": slopes, "method": "Random values"}


class RandomAutomaton(AutomatonExplainer):
    """An automaton with one state and random emission probabilities."""

    def fit(self, model: Any, X: Any = None, y: Any = None) -> Self:
        """Sample the emission probabilities."""
        runner = self._set_model(model)
        symbols, n_symbols = runner.codec.symbols, runner.n_symbols
        emissions = np.random.default_rng(self.random_state).dirichlet(np.ones(n_symbols + 1), 1)
        transitions, fallback = csr_array(np.ones((n_symbols, 1))), np.zeros(n_symbols, int)
        automaton = WeightedAutomaton(symbols, np.ones(1), emissions, transitions, fallback)
        sequences = self._encode_input(runner, X).truncate(100)
        self.automaton_ = Automaton.described(automaton, sequences, False, method="random")
        return self


def random_explainer(model: Any, seed: int) -> BaseExplainer:
    """Return the random baseline that supports `model`."""
    if RandomAutomaton.supports(model):
        return RandomAutomaton(random_state=seed)
    return RandomAttribution(seed)
