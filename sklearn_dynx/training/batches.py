"""Training data for the solvers that use gradients."""

from abc import ABC, abstractmethod

import numpy as np
import torch

from sklearn_dynx.base.types import Array

Batch = tuple[dict[str, torch.Tensor], torch.Tensor]


class Batches(ABC):
    """Training data that is batched by array indexing, which is faster than a DataLoader."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def get_batch(self, rows: Array) -> Batch:
        """Return the module's keyword inputs, optionally with a `weight`, and the target."""

    def split_rows(self, batch_size: int, rng: np.random.Generator | None) -> list[Array]:
        """Return the row indices of each batch, shuffled unless `rng` is None."""
        order = np.arange(len(self)) if rng is None else rng.permutation(len(self))
        return np.array_split(order, -(-len(self) // batch_size))


class ArrayBatches(Batches):
    """A subset of the rows of named arrays and of their target."""

    def __init__(self, columns: dict[str, Array], target: Array, rows: Array) -> None:
        self.columns, self.target, self.rows = columns, target, rows

    def __len__(self) -> int:
        return len(self.rows)

    def get_batch(self, rows: Array) -> Batch:
        """Return the batch at `rows`, which index the subset."""
        rows = self.rows[rows]
        inputs = {name: torch.from_numpy(values[rows]) for name, values in self.columns.items()}
        return inputs, torch.from_numpy(self.target[rows])
