"""The torch module of `RecurrentLanguageModel`."""

from typing import Any

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from sklearn_dynx.base.types import Array
from sklearn_dynx.training.tensors import to_numpy

CELLS = {"lstm": torch.nn.LSTM, "gru": torch.nn.GRU, "rnn": torch.nn.RNN}


def compute_softmax(logits: Tensor) -> Array:
    """Return the softmax in double precision, so that each row sums to 1."""
    return softmax(to_numpy(logits.double()), axis=-1)


class RecurrentNetwork(torch.nn.Module):
    """An embedding, recurrent layers and a linear head. The end code is also the start token."""

    def __init__(
        self,
        frequencies: Array,
        cell: str,
        sizes: tuple[int, int, int],
        dropout: float,
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        n_embedding, n_hidden, n_layers = sizes
        # Initialization on the meta device does not consume torch's global random state.
        options: dict[str, Any] = {"device": "meta", "dtype": torch.float32}
        self.embedding = torch.nn.Embedding(len(frequencies), n_embedding, **options)
        self.cell = CELLS[cell](n_embedding, n_hidden, n_layers, **options)
        self.head = torch.nn.Linear(n_hidden, len(frequencies), **options)
        self.to_empty(device="cpu")
        for weight in self.parameters():
            bound = 1.0 if weight is self.embedding.weight else weight.shape[-1] ** -0.5
            weight.data.copy_(torch.from_numpy(rng.uniform(-bound, bound, weight.shape)))
        self.head.bias.data.copy_(torch.from_numpy(np.log(frequencies)))
        self.dropout, self.rng = dropout, np.random.default_rng(rng.integers(2**31))
        self.state_size = n_hidden * n_layers * (2 if cell == "lstm" else 1)

    def _apply_dropout(self, values: Tensor) -> Tensor:
        """Apply variational dropout: one mask for all time steps of a sequence."""
        if not (self.training and self.dropout):
            return values
        mask = self.rng.random(values.shape[1:]) > self.dropout
        return values * values.new_tensor(mask / (1 - self.dropout))

    def run_layers(self, codes: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the top layer's outputs for codes (n_times, n_sequences), and the final state.

        A state has a row for each sequence: every layer's h, then for an LSTM every layer's c.
        """
        initial = None
        if state is not None:
            layers = state.unflatten(1, (-1, self.cell.hidden_size)).transpose(0, 1).contiguous()
            initial = layers.chunk(2) if isinstance(self.cell, torch.nn.LSTM) else layers
        outputs, final = self.cell(self._apply_dropout(self.embedding(codes)), initial)
        final = torch.cat(final) if isinstance(final, tuple) else final
        return outputs, final.transpose(0, 1).flatten(1)

    def forward(self, codes: Tensor) -> Tensor:
        """Map codes (n_sequences, n_times) to logits (n_sequences, n_codes, n_times)."""
        return self.head(self._apply_dropout(self.run_layers(codes.T)[0])).permute(1, 2, 0)
