"""Run a `StatefulModel` over batches of symbol sequences."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from sklearn_dynx.base.limits import MAX_TABLE_BYTES, check_limit, check_memory, split_into_blocks
from sklearn_dynx.base.protocols import StatefulModel, implements_protocol
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.sequences import SequenceCodec, Sequences

MAX_BATCH_SIZE = 2_048
MAX_SAMPLED_SYMBOLS = 2 * 10**8


class WholeSequenceModel(Protocol):
    """The optional fast path of a language model, used in place of repeated calls to `step`."""

    def iterate_proba(self, sequences: Sequences) -> Iterator[tuple[Array, Array]]:
        """Yield positions and their next-symbol probabilities; each position exactly once."""


class SequenceRunner:
    """Compute states, probabilities and samples from a language model's `step`.

    Probabilities have a column for each symbol, followed by one for the end of the sequence.

    Parameters
    ----------
    model : StatefulModel
    codec : SequenceCodec
    """

    def __init__(self, model: StatefulModel, codec: SequenceCodec) -> None:
        self.model, self.codec, self.n_symbols = model, codec, len(codec.symbols)

    @cached_property
    def start(self) -> tuple[Array, Array]:
        """The state and the probabilities for the empty prefix, one row each."""
        inputs = np.array([[self.n_symbols]])
        state, proba = self.model.step(self.model.make_initial_state(inputs), inputs)
        if proba.shape != (1, self.n_symbols + 1) or abs(proba.sum() - 1) > 1e-3:
            raise ValueError(
                f"step must return probabilities of shape (n_runs, {self.n_symbols + 1}), for each "
                f"symbol and the end. For 1 run, got shape {proba.shape} and sum {proba.sum():.3g}."
            )
        return state, proba

    def step(self, states: Array, codes: Array) -> tuple[Array, Array]:
        """Return the states and the probabilities after one more symbol for each row."""
        return self.model.step(states.astype(self.start[0].dtype, copy=False), codes[:, None])

    def check_deterministic(self) -> None:
        """Raise a ValueError if two runs on the same inputs give different probabilities."""
        _ = self.start  # validates the output of step
        codes = np.arange(32) % max(self.n_symbols, 1)
        inputs = np.array([np.full(16, self.n_symbols), *codes.reshape(2, 16)])[..., None]
        runs = np.empty((2, *inputs.shape[:2], self.n_symbols + 1))
        for run in runs:
            state = self.model.make_initial_state(inputs[0])
            for t in range(len(inputs)):
                state, run[t] = self.model.step(state, inputs[t])
        if not np.allclose(runs[0], runs[1], rtol=1e-5, atol=1e-7, equal_nan=True):
            raise ValueError(
                "step must be deterministic, but two calls with the same input returned "
                f"probabilities that differ by {np.ptp(runs, axis=0).max():.2g}. Disable its "
                "dropout or sampling, and keep no state outside the `state` argument."
            )

    def iterate_states(self, sequences: Sequences) -> Iterator[tuple[Array, Array, Array]]:
        """Yield positions, their states and their probabilities; each position exactly once."""
        order = np.argsort(-sequences.lengths, kind="stable")
        offsets, sorted_lengths = sequences.offsets[order], sequences.lengths[order]
        for batch in split_into_blocks(len(order), 1, MAX_BATCH_SIZE):
            positions, lengths = offsets[batch], sorted_lengths[batch]
            states, proba = (row.repeat(len(positions), axis=0) for row in self.start)
            yield positions, states, proba
            for prefix_length in range(lengths[0]):
                positions = positions[: np.searchsorted(-lengths, -prefix_length)]
                states, proba = self.step(states[: len(positions)], sequences.codes[positions])
                positions = positions + 1
                yield positions, states, proba

    def iterate_proba(self, sequences: Sequences) -> Iterator[tuple[Array, Array]]:
        """Yield positions and their probabilities, by the model's fast path if it has one."""
        if implements_protocol(self.model, WholeSequenceModel):
            return self.model.iterate_proba(sequences)  # type: ignore[attr-defined]
        return ((positions, proba) for positions, _, proba in self.iterate_states(sequences))

    def compute_proba(
        self, sequences: Sequences, positions: Array | None = None, dtype: type = float
    ) -> Array:
        """Return the probabilities at `positions`; by default at all positions."""
        rows = np.arange(len(sequences.codes))
        if positions is not None:
            rows = np.full(len(rows), -1)
            rows[positions] = np.arange(len(positions))
        n_rows, n_codes = int(rows.max()) + 1, self.n_symbols + 1
        check_memory("The probabilities", n_rows * n_codes, MAX_TABLE_BYTES, "Use fewer sequences.")
        result: Array = np.empty((n_rows, n_codes), dtype)
        for batch, proba in self.iterate_proba(sequences):
            is_requested = rows[batch] >= 0
            result[rows[batch][is_requested]] = proba[is_requested]
        return result

    def sample_sequences(
        self, n_sequences: int, max_length: int, rng: np.random.Generator, prefix: Any = ()
    ) -> Sequences:
        """Sample continuations of the codes in `prefix`, truncated at `max_length` symbols."""
        start = self.start
        for code in prefix:
            start = self.step(start[0], np.array([code]))
        index_blocks, code_blocks = [np.empty(0, dtype=int)], [np.empty(0, dtype=int)]
        n_sampled, hint = 0, "Use a smaller n or max_length."
        for batch in split_into_blocks(n_sequences, 1, MAX_BATCH_SIZE):
            active = np.arange(batch.start, batch.stop)
            states, proba = (row.repeat(len(active), axis=0) for row in start)
            for _ in range(max_length):
                cumulative = np.cumsum(proba[:, :-1], axis=1)
                codes = np.sum(cumulative <= rng.random((len(active), 1)), axis=1)
                is_active = codes < self.n_symbols
                if not is_active.any():
                    break
                active, codes = active[is_active], codes[is_active]
                n_sampled += len(codes)
                check_limit("The number of sampled symbols", n_sampled, MAX_SAMPLED_SYMBOLS, hint)
                index_blocks.append(active)
                code_blocks.append(codes)
                states, proba = self.step(states[is_active], codes)
        indices = np.concatenate(index_blocks)
        codes = np.concatenate(code_blocks)[np.argsort(indices, kind="stable")]
        lengths = np.bincount(indices, minlength=n_sequences)
        return Sequences.from_codes(codes, lengths, self.n_symbols)
