"""The parameters of an automaton, and their use as a language model."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from sklearn_dynx.base.limits import split_into_blocks
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.sequences import Sequences
from sklearn_dynx.sequences.prediction import LanguageModelMixin

# Divided by the number of codes, the lower bound of a signed automaton's predicted weights.
MIN_SIGNED_WEIGHT = 1e-4


@dataclass(repr=False, eq=False)
class WeightedAutomaton(LanguageModelMixin):
    """An automaton whose states emit a symbol or the end, and then make a transition.

    `Automaton` documents the attributes. If `signed`, they are weights of either sign, and
    `transitions` holds each symbol's full matrix, including the emission weights.
    """

    symbols_: list[Hashable]
    initial: Array
    emissions: Array
    transitions: csr_array
    fallback: Array
    signed: bool = False
    is_text_: bool = False

    @property
    def n_states(self) -> int:
        """The number of states."""
        return len(self.initial)

    @property
    def n_transitions(self) -> int:
        """The number of stored transitions."""
        return int(self.transitions.nnz)

    def _pack_parameters(self) -> tuple[Any, ...]:
        """Return copies with fixed dtypes and layouts, so that each kernel is compiled once."""
        factors = np.ones_like(self.emissions) if self.signed else self.emissions
        sparse, mass = self.transitions, self.emissions.sum(axis=1)
        dense = (np.array(array, float, order="C") for array in (self.initial, factors.T, mass))
        indices = (np.array(array, np.uint32) for array in (sparse.indptr, sparse.indices))
        return *dense, *indices, np.array(sparse.data, float), np.array(self.fallback, np.uint32)

    def _compute_output_proba(self, beliefs: Array) -> Array:
        weights = beliefs @ self.emissions
        if self.signed:
            weights = np.clip(weights, MIN_SIGNED_WEIGHT / weights.shape[1], 1e6)
        return weights / weights.sum(axis=1, keepdims=True)

    def make_initial_state(self, inputs: Array) -> Array:
        """Return the initial belief for each row of `inputs`. See `StatefulModel`."""
        return np.tile(self.initial, (len(inputs), 1))

    def step(self, state: Array, inputs: Array) -> tuple[Array, Array]:
        """Return the next beliefs and the next-symbol probabilities. See `StatefulModel`."""
        from sklearn_dynx.sequences.automata.kernels import update_beliefs

        beliefs, codes = np.array(state, float, order="C"), np.array(inputs, np.int32).ravel()
        # The kernel does not check bounds.
        if beliefs.shape != (expected := (len(codes), self.n_states)):
            raise ValueError(f"state must have shape {expected}, got {beliefs.shape}.")
        if len(invalid := codes[(codes < 0) | (codes > len(self.symbols_))]):
            raise ValueError(f"inputs must be from 0 to {len(self.symbols_)}, got {invalid[0]}.")
        beliefs = update_beliefs(self._pack_parameters(), beliefs, codes)
        return beliefs, self._compute_output_proba(beliefs)

    def iterate_beliefs(self, sequences: Sequences) -> Iterator[tuple[Array, Array]]:
        """Yield blocks of positions in order, with the belief at each position."""
        from sklearn_dynx.sequences.automata.kernels import filter_codes

        parameters, belief = self._pack_parameters(), self.initial
        for block in split_into_blocks(len(sequences.codes), max(self.emissions.shape), 2**20):
            beliefs = np.empty((block.stop - block.start + 1, self.n_states))
            beliefs[0] = belief
            filter_codes(parameters, sequences.codes[block], beliefs)
            belief = beliefs[-1]
            yield np.arange(block.start, block.stop), beliefs[:-1]

    def iterate_proba(self, sequences: Sequences) -> Iterator[tuple[Array, Array]]:
        """Yield blocks of positions in order, with the probabilities at each position."""
        for positions, beliefs in self.iterate_beliefs(sequences):
            yield positions, self._compute_output_proba(beliefs)

    def _compute_observed_proba(self, sequences: Sequences) -> Array:
        from sklearn_dynx.sequences.automata.kernels import filter_codes

        if self.signed:
            return super()._compute_observed_proba(sequences)
        return filter_codes(self._pack_parameters(), sequences.codes, np.tile(self.initial, (2, 1)))

    def compute_state_labels(self, sequences: Sequences) -> Array:
        """Return the state with the largest absolute belief at each position."""
        blocks = self.iterate_beliefs(sequences)
        return np.concatenate([np.abs(beliefs).argmax(axis=1) for _, beliefs in blocks])

    def compute_state_visits(self, sequences: Sequences) -> Array:
        """Return the absolute belief in each state, summed over all positions."""
        blocks = self.iterate_beliefs(sequences)
        return np.sum([np.abs(beliefs).sum(axis=0) for _, beliefs in blocks], axis=0)
