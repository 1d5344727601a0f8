"""Padded training batches of sequences."""

import numpy as np
import torch

from sklearn_dynx.base.types import Array
from sklearn_dynx.data.sequences import Sequences
from sklearn_dynx.training.batches import Batch, Batches

# A long sequence is trained in chunks. Each follows a warm-up that sets the state and has no loss.
MAX_CHUNK_LENGTH = 128
WARM_UP_LENGTH = 32
BATCHES_PER_BUCKET = 8


def split_into_chunks(sequences: Sequences) -> tuple[Array, Array]:
    """Return chunks as rows (warm-up start, start, stop), and the sequence index of each."""
    starts = np.flatnonzero(sequences.prefix_lengths % MAX_CHUNK_LENGTH == 0)
    warm_up_starts = starts - WARM_UP_LENGTH * (sequences.prefix_lengths[starts] > 0)
    chunks = np.column_stack([warm_up_starts, starts, np.append(starts[1:], len(sequences.codes))])
    return chunks, np.searchsorted(sequences.offsets, starts, side="right") - 1


def pad_ranges(sequences: Sequences, starts: Array, stops: Array) -> tuple[Array, Array, Array]:
    """Return padded rows of positions, their input codes, and a mask that is False on padding."""
    positions = starts[:, None] + np.arange((stops - starts).max())
    mask = positions < stops[:, None]
    positions = np.where(mask, positions, 0)
    # The input at a sequence's first position is the preceding end code: the start token.
    return positions, sequences.codes[positions - 1].astype(np.int64), mask


class SequenceBatches(Batches):
    """Chunks of sequences, bucketed by length.

    The weight of a symbol in the loss does not depend on the padded length of its batch.
    """

    def __init__(self, sequences: Sequences, chunks: Array, weights: Array) -> None:
        self.sequences, self.chunks, self.weights = sequences, chunks, weights
        self.mean_chunk_weight = np.mean(weights * (chunks[:, 2] - chunks[:, 1]))

    def __len__(self) -> int:
        return len(self.chunks)

    def split_rows(self, batch_size: int, rng: np.random.Generator | None) -> list[Array]:
        """Sort by length within small buckets, so that consecutive steps cover all lengths."""
        lengths, batches = self.chunks[:, 2] - self.chunks[:, 0], list[Array]()
        for bucket in super().split_rows(batch_size * BATCHES_PER_BUCKET, rng):
            sorted_rows = bucket[np.argsort(lengths[bucket], kind="stable")]
            parts = np.array_split(sorted_rows, -(-len(bucket) // batch_size))
            batches += parts if rng is None else [parts[i] for i in rng.permutation(len(parts))]
        return batches

    def get_batch(self, rows: Array) -> Batch:
        """Return the padded inputs, loss weights and targets of the chunks at `rows`."""
        warm_up_starts, starts, stops = self.chunks[rows].T
        positions, codes, mask = pad_ranges(self.sequences, warm_up_starts, stops)
        has_loss = mask & (positions >= starts[:, None])
        weights = has_loss * self.weights[rows, None] * mask.shape[1] / self.mean_chunk_weight
        inputs = {"codes": torch.from_numpy(codes), "weight": torch.from_numpy(weights)}
        return inputs, torch.from_numpy(self.sequences.codes[positions]).long()
