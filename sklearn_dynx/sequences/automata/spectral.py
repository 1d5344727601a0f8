"""Spectral learning from a network's string probabilities (Ayache, Eyraud and Goudian 2018)."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from sklearn.utils.extmath import randomized_svd

from sklearn_dynx.base.limits import MAX_KERNEL_BYTES, check_memory
from sklearn_dynx.base.types import Array
from sklearn_dynx.sequences.automata import queries
from sklearn_dynx.sequences.automata.weighted_automaton import WeightedAutomaton
from sklearn_dynx.sequences.runner import SequenceRunner

MAX_MODEL_STEPS = 600_000  # the query budget for the shifted blocks of all symbols
MIN_SINGULAR_VALUE_RATIO = 1e-5  # smaller directions are float32 rounding noise


class HankelFactorization(NamedTuple):
    """A truncated SVD of a Hankel block, and the normal equations of each symbol's matrix.

    A row of the block is a prefix sampled from the model, divided by its probability. A column is
    a continuation. The matrix A of a symbol solves `grams[symbol] @ A = shifts[symbol]`.
    """

    symbols: list
    initial: Array
    emissions: Array
    grams: Array
    shifts: Array

    @classmethod
    def from_model(
        cls,
        runner: SequenceRunner,
        sample: queries.LabeledSequences,
        states: Array,
        rank: int,
        rng: np.random.Generator,
    ) -> HankelFactorization:
        """Query the model for the Hankel block and its shift by each symbol."""
        n_symbols, hint = runner.n_symbols, 'Use fewer n_states, or method="refined".'
        check_memory("The symbols' matrices", 3 * n_symbols * rank**2, MAX_KERNEL_BYTES, hint)
        n_substrings = int(np.clip(8 * rank // (n_symbols + 1), 4, 100))
        trie = queries.find_frequent_substrings(sample.sequences, n_substrings)
        iterate_rows = partial(queries.iterate_continuation_proba, runner, trie=trie)
        positions = np.append(0, rng.permutation(len(states))[: max(20 * rank, 4000)])
        states, proba = states[positions], sample.proba[positions]
        hankel = np.vstack(list(iterate_rows(states, proba))).astype(float)
        _, singular_values, basis = randomized_svd(hankel, min(rank, *hankel.shape), random_state=0)
        basis = basis[singular_values > MIN_SINGULAR_VALUE_RATIO * singular_values[0]].T
        coordinates, rank = hankel @ basis, basis.shape[1]
        n_rows = max(MAX_MODEL_STEPS // (max(n_symbols, 1) * (len(trie) + 1)), 50)
        grams, shifts = np.zeros((2, n_symbols, rank, rank))
        for code in range(n_symbols):
            # Importance sampling: prefer the prefixes after which the symbol is probable.
            importance = proba[:, code] / (proba[:, code].mean(dtype=float) + 1e-300) + 1.0
            inclusion = np.minimum(n_rows * importance / importance.sum(), 1)
            rows = np.flatnonzero((rng.random(len(positions)) < inclusion) | (positions == 0))
            blocks = iterate_rows(*runner.step(states[rows], np.full(len(rows), code)))
            shifted = np.vstack([block @ basis for block in blocks])
            weighted = coordinates[rows].T / inclusion[rows]
            grams[code] = weighted @ coordinates[rows]
            shifts[code] = weighted @ (proba[rows, code, None] * shifted)
        return cls(runner.codec.symbols, coordinates[0], basis[: n_symbols + 1].T, grams, shifts)

    def make_automaton(self, rank: int) -> WeightedAutomaton:
        """Return the signed automaton of the `rank` leading singular vectors."""
        grams, emissions = self.grams[:, :rank, :rank], self.emissions[:rank]
        ridge = 1e-9 * np.trace(grams, axis1=1, axis2=2)[:, None, None] * np.eye(grams.shape[1])
        matrices = np.linalg.solve(grams + ridge, self.shifts[:, :rank, :rank])
        initial = self.initial[:rank] / (self.initial[:rank] @ emissions.sum(axis=1))
        transitions = csr_array(matrices.reshape(-1, len(initial)))
        fallback = np.zeros(len(self.symbols), dtype=int)
        return WeightedAutomaton(self.symbols, initial, emissions, transitions, fallback, True)
