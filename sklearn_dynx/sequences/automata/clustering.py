"""Cluster the positions of sampled sequences, and estimate an automaton from the clusters."""

import warnings
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise_distances_argmin

from sklearn_dynx.base.types import Array
from sklearn_dynx.sequences.automata import queries
from sklearn_dynx.sequences.automata.queries import LabeledSequences
from sklearn_dynx.sequences.automata.weighted_automaton import WeightedAutomaton
from sklearn_dynx.sequences.metrics import kl_divergence
from sklearn_dynx.sequences.runner import SequenceRunner

MAX_CONTINUATIONS = 10  # substrings whose probabilities describe a state; each costs a model step
MAX_FEATURES = 40  # principal components of those probabilities; bounds the cost of k-means
MIN_KMEANS_POSITIONS = 20_000  # the size of the subsample on which k-means is fitted
MAX_LLOYD_ITERATIONS = 6  # each one runs the automaton over the whole sample
EMISSION_SMOOTHING = 1e-6  # mass spread uniformly, so that no symbol has probability 0


def compute_predictive_features(
    runner: SequenceRunner, sample: LabeledSequences, states: Array
) -> Array:
    """Return the principal components of the square roots of continuation probabilities.

    Euclidean distance between square roots is the Hellinger distance, which approximates KL.
    """
    trie = queries.find_frequent_substrings(sample.sequences, MAX_CONTINUATIONS)
    blocks = map(np.sqrt, queries.iterate_continuation_proba(runner, states, sample.proba, trie))
    first_block = next(blocks)
    blocks = chain([first_block], blocks)  # type: ignore[assignment]
    if not np.ptp(first_block, axis=0).any():  # constant rows have no principal axes
        return np.vstack([block[:, :MAX_FEATURES] for block in blocks])
    pca = PCA(min(MAX_FEATURES, *first_block.shape), random_state=0).fit(first_block)
    return np.vstack([pca.transform(block) for block in blocks])


def sum_by_label(labels: Array, values: Array, n_labels: int) -> Array:
    """Return the sum of the rows of `values` for each label."""
    ones, columns = np.ones(len(labels), values.dtype), np.arange(len(labels))
    indicator = csr_array((ones, (labels, columns)), (n_labels, len(labels)))
    return np.asarray(indicator @ values, dtype=float)


def average_by_label(labels: Array, values: Array) -> Array:
    """Return the mean of the rows of `values` for each label."""
    return sum_by_label(labels, values, labels.max() + 1) / np.bincount(labels)[:, None]


def renumber_labels(labels: Array) -> Array:
    """Renumber the labels 0, 1, ... in order of first occurrence."""
    _, first_indices, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return first_indices.argsort().argsort()[inverse]


class ClusterHierarchy(NamedTuple):
    """The k-means cluster of each position, and Ward's merges as (kept, removed) clusters."""

    labels: Array
    merges: list[tuple[int, int]]

    @classmethod
    def from_features(
        cls, features: Array, n_clusters: int, rng: np.random.Generator
    ) -> ClusterHierarchy:
        """Run k-means, then Ward's linkage. There are fewer clusters if fewer rows differ."""
        rows = rng.permutation(len(features))[: max(MIN_KMEANS_POSITIONS, 10 * n_clusters)]
        seed = rng.integers(2**31)
        kmeans = KMeans(min(n_clusters, len(rows)), max_iter=25, n_init=1, random_state=seed)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            labels = renumber_labels(kmeans.fit(features[rows]).predict(features))
        # SciPy's linkage cannot weight the initial clusters by their sizes.
        sizes, centers = np.bincount(labels).astype(float), average_by_label(labels, features)
        costs = cdist(centers, centers, "sqeuclidean") / np.add.outer(1 / sizes, 1 / sizes)
        np.fill_diagonal(costs, np.inf)
        merges, is_removed, min_costs = [], np.zeros(len(sizes), bool), costs.min(axis=1)
        for _ in sizes[1:]:
            kept = int(min_costs.argmin())
            removed = int(costs[kept].argmin())
            merges.append((kept, removed))
            pair = [kept, removed]
            centers[kept] = np.average(centers[pair], axis=0, weights=sizes[pair])
            sizes[kept], is_removed[removed] = sizes[pair].sum(), True
            is_stale = (costs[:, pair] == min_costs[:, None]).any(axis=1) & ~is_removed
            distances = np.where(is_removed, np.inf, np.sum((centers - centers[kept]) ** 2, axis=1))
            costs[kept] = costs[:, kept] = distances / (1 / sizes + 1 / sizes[kept])
            costs[removed] = costs[:, removed] = costs[kept, kept] = min_costs[removed] = np.inf
            min_costs[is_stale] = costs[is_stale].min(axis=1)
        return cls(labels, merges)

    @property
    def n_leaves(self) -> int:
        """The number of clusters before any merge."""
        return len(self.merges) + 1

    def cut_tree(self, n_clusters: int) -> Array:
        """Return the label of each position after merging down to `n_clusters` clusters."""
        roots = np.arange(self.n_leaves)
        for kept, removed in self.merges[: max(self.n_leaves - n_clusters, 0)]:
            roots[roots == removed] = kept
        return renumber_labels(roots[self.labels])


def estimate_automaton(
    symbols: list, labels: Array, sample: LabeledSequences, use_proba: bool
) -> WeightedAutomaton:
    """Count the transitions between clusters.

    The emissions are the model's mean probabilities if `use_proba`, otherwise symbol counts.
    """
    codes, n_states, n_symbols = sample.sequences.codes, labels.max() + 1, len(symbols)
    if use_proba:
        emissions = sum_by_label(labels, sample.proba, n_states)
    else:
        counts = coo_array((np.ones(len(codes)), (labels, codes)), (n_states, n_symbols + 1))
        emissions = counts.toarray() + sample.proba.mean(axis=0, dtype=float)
    positions = np.flatnonzero(codes < n_symbols)
    rows = codes[positions].astype(int) * n_states + labels[positions]
    ones, targets = np.ones(len(rows)), labels[positions + 1]
    transitions = csr_array((ones, (rows, targets)), (n_symbols * n_states, n_states))
    transitions.data /= np.repeat(transitions.sum(axis=1), np.diff(transitions.indptr))
    # The fallback of a symbol is its most frequent target. Cluster size breaks ties.
    target_counts = coo_array((ones, (codes[positions], targets)), (n_symbols, n_states)).toarray()
    fallback = np.argmax(target_counts + np.bincount(labels) / (len(labels) + 1), axis=1)
    initial = np.eye(1, n_states, labels[0])[0]
    return WeightedAutomaton(symbols, initial, smooth_emissions(emissions), transitions, fallback)


def smooth_emissions(emissions: Array) -> Array:
    """Normalize each row, and mix it with the uniform distribution."""
    scaled = (1 - EMISSION_SMOOTHING) * emissions / emissions.sum(axis=1, keepdims=True)
    return scaled + EMISSION_SMOOTHING / emissions.shape[1]


def compute_kl_loss(automaton: WeightedAutomaton, sample: LabeledSequences) -> float:
    """Return the automaton's mean KL divergence from the model."""
    blocks = automaton.iterate_proba(sample.sequences)
    total = sum(len(rows) * kl_divergence(sample.proba[rows], proba) for rows, proba in blocks)
    return total / len(sample.proba)


def estimate_deterministic_automaton(
    symbols: list, labels: Array, sample: LabeledSequences, use_proba: bool, features: Array
) -> WeightedAutomaton:
    """Give each state one target per symbol, and relabel the positions by running the result.

    The target of a transition is the state whose centroid is nearest to the mean features of the
    positions that it leads to: Lloyd's algorithm, on transitions in place of single positions.
    """
    codes = sample.sequences.codes
    positions, best_automaton, best_loss = np.flatnonzero(codes < len(symbols)), None, np.inf
    automaton = estimate_automaton(symbols, labels, sample, use_proba)
    for iteration in range(MAX_LLOYD_ITERATIONS if use_proba else 1):
        observed_rows = codes[positions].astype(int) * automaton.n_states + labels[positions]
        rows, inverse = np.unique(observed_rows, return_inverse=True)
        targets = np.ravel(automaton.transitions[rows].argmax(axis=1)) if len(rows) else rows
        if iteration and len(rows):
            means = average_by_label(inverse, features[positions + 1])
            targets = pairwise_distances_argmin(means, average_by_label(labels, features))
        transitions = csr_array((np.ones(len(rows)), (rows, targets)), automaton.transitions.shape)
        # Estimated from its own path, the automaton is deterministic and has no unreachable state.
        path = replace(automaton, transitions=transitions).compute_state_labels(sample.sequences)
        labels = renumber_labels(path)
        automaton = estimate_automaton(symbols, labels, sample, use_proba)
        expected_counts = sum_by_label(labels, sample.proba, automaton.n_states)
        if (loss := -np.sum(expected_counts * np.log(automaton.emissions))) < best_loss:
            best_automaton, best_loss = automaton, loss
    assert best_automaton is not None
    return best_automaton
