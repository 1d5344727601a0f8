"""Query a language model for samples, hidden states and continuation probabilities."""

import heapq
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from sklearn_dynx.adapters.lookup import adapt_model, get_protocol
from sklearn_dynx.base.limits import split_into_blocks
from sklearn_dynx.base.protocols import StatefulModel
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.sequences import SequenceCodec, Sequences, check_symbols
from sklearn_dynx.sequences.runner import SequenceRunner

# Sampled sequences are truncated, so that sampling terminates even if the model never ends one.
MAX_SAMPLE_LENGTH = 200

# A trie whose root is node 0. Entry i is (parent node, symbol code) of node i + 1.
type Trie = list[tuple[int, int]]


def make_runner(model: Any) -> SequenceRunner:
    """Return the runner of a fitted language model, through its adapter if it has one."""
    adapted = adapt_model(model)
    if (symbols := getattr(adapted, "symbols_", getattr(model, "symbols_", None))) is None:
        raise ValueError(f"{type(model).__name__} must list its symbols in `symbols_`.")
    is_text = getattr(adapted, "is_text_", isinstance(symbols, str))
    codec = SequenceCodec(check_symbols(symbols), is_text)
    stateful = get_protocol(model, StatefulModel)
    return SequenceRunner(adapted.to_stateful_model() if stateful is None else stateful, codec)


class LabeledSequences(NamedTuple):
    """Sequences, and the model's next-symbol probabilities at each position."""

    sequences: Sequences
    proba: Array

    @classmethod
    def from_model(
        cls, runner: SequenceRunner, n_positions: int, rng: np.random.Generator
    ) -> LabeledSequences:
        """Sample `n_positions` positions from the model, and compute their probabilities."""
        sequences = sample_positions(runner, n_positions, rng)
        return cls(sequences, runner.compute_proba(sequences, dtype=np.float32))


def sample_positions(
    runner: SequenceRunner, n_positions: int, rng: np.random.Generator
) -> Sequences:
    """Sample sequences that have `n_positions` positions in total."""
    n_sequences = max(min(n_positions // MAX_SAMPLE_LENGTH, 100), 1)
    sequences = runner.sample_sequences(n_sequences, MAX_SAMPLE_LENGTH, rng)
    while (n_missing := n_positions - len(sequences.codes)) > 0:
        n_sequences = int(1.05 * n_missing * len(sequences) / len(sequences.codes)) + 1
        sequences += runner.sample_sequences(n_sequences, MAX_SAMPLE_LENGTH, rng)
    return sequences.truncate(n_positions)


def compute_hidden_states(runner: SequenceRunner, sequences: Sequences) -> tuple[Array, Array]:
    """Return the model's state and probabilities at each position."""
    states, proba = (np.empty((len(sequences.codes), a.shape[1]), np.float32) for a in runner.start)
    for positions, batch_states, batch_proba in runner.iterate_states(sequences):
        states[positions], proba[positions] = batch_states, batch_proba
    if not np.isfinite(proba).all():
        raise ValueError("The model's probabilities contain NaN or infinity.")
    return states, proba


def find_frequent_substrings(sequences: Sequences, n_substrings: int) -> Trie:
    """Return the trie of the `n_substrings` most frequent substrings."""
    codes, end_code = sequences.codes, sequences.codes[-1]
    trie: Trie = []
    heap: list[tuple[int, int, int]] = []
    # For each node, the positions that follow an occurrence of its substring.
    matches = [np.arange(len(codes))]
    while len(trie) < n_substrings:
        counts = np.bincount(codes[matches[-1]], minlength=end_code)[:end_code]
        n_children = min(n_substrings, np.count_nonzero(counts))
        for code in np.argsort(-counts, kind="stable")[:n_children]:
            heapq.heappush(heap, (-counts[code], len(trie), int(code)))
        if not heap:
            break
        _, parent, code = heapq.heappop(heap)
        trie.append((parent, code))
        matches.append(matches[parent][codes[matches[parent]] == code] + 1)
    return trie


def iterate_continuation_proba(
    runner: SequenceRunner, states: Array, proba: Array, trie: Trie
) -> Iterator[Array]:
    """Yield, for blocks of states, the probability of each trie node followed by each code."""
    for block in split_into_blocks(len(states), (len(trie) + 1) * max(proba.shape[1], 128), 2**22):
        nodes = [(states[block], proba[block])]
        for parent, code in trie:
            parent_states, joint = nodes[parent]
            next_states, conditional = runner.step(parent_states, np.full(len(joint), code))
            nodes.append((next_states, joint[:, code, None] * conditional.astype(np.float32)))
        yield np.hstack([joint for _, joint in nodes])
