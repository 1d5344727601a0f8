"""The recurrent language model."""

from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from skorch.callbacks import GradientNormClipping, LRScheduler

from sklearn_dynx.base._compat import Interval, StrOptions
from sklearn_dynx.base.fitting import atomic_fit, make_rng
from sklearn_dynx.base.layers import ActivationRecord, LayerActivations
from sklearn_dynx.base.limits import MAX_WEIGHTS, check_limit, split_into_blocks
from sklearn_dynx.base.types import Array, Seed
from sklearn_dynx.data.fingerprint import record_training_data
from sklearn_dynx.data.sequences import SequenceCodec, Sequences, check_training_sequences
from sklearn_dynx.data.values import read_weights
from sklearn_dynx.sequences.batches import SequenceBatches, pad_ranges, split_into_chunks
from sklearn_dynx.sequences.network import CELLS, RecurrentNetwork, compute_softmax
from sklearn_dynx.sequences.prediction import LanguageEstimatorMixin
from sklearn_dynx.training.callbacks import make_early_stopping
from sklearn_dynx.training.estimator import NetworkEstimator
from sklearn_dynx.training.tensors import to_numpy

DEFAULT_TRAINING_SYMBOLS = 2_000_000  # over all epochs
DEFAULT_BATCH_SYMBOLS = 768
MIN_TRAINING_STEPS = 600  # a small data set gets smaller batches, to reach this many updates
MIN_VALIDATION_CHUNKS = 5  # with fewer, the validation loss is too noisy to select an epoch
MAX_VALIDATION_CHUNKS = 2_000
MAX_INFERENCE_POSITIONS = 2**13  # in one forward pass
MAX_RECORDED_POSITIONS = 10_000
POSITIVE_INTEGER = Interval(Integral, 1, None, closed="left")


class RecurrentLanguageModel(LanguageEstimatorMixin, NetworkEstimator):
    """A recurrent network that predicts the next symbol, or the end of the sequence.

    Parameters
    ----------
    cell : {"lstm", "gru", "rnn"}, default="lstm"
    hidden_size : "auto" or int, default="auto"
        The units per layer. "auto" is 64, or 128 for over 20,000 symbols of data.
    n_layers : int, default=1
    symbols : list, default=None
        All the symbols that can occur; by default those of the training sequences.
    dropout : "auto" or float, default="auto"
        The dropout rate of the embedding and of the top layer. "auto" is from 0 to 0.4,
        proportional to the number of weights per training symbol.
    learning_rate : float, default=0.01
        Adam's initial learning rate. It decays to zero on a cosine schedule.
    batch_size : int, default=None
        The sequences per batch. None gives about 768 symbols, or fewer on a small data set.
    max_iter : int, default=None
        The number of epochs. None trains on about 2,000,000 symbols, in 3 to 100 epochs.
    validation_fraction : float, default=0.05
        The fraction of the data, at most 2,000 sequences, held out for early stopping.
    callbacks : list, default=None
        skorch callbacks.
    device : str, default="cpu"
        The torch device.
    random_state : int, RandomState or None, default=None
        Seeds the weights, the batches and `sample`.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    symbols_ : list
        The symbols, sorted unless `symbols` is set.
    n_iter_ : int
    net_ : skorch.NeuralNet

    Examples
    --------
    >>> from sklearn_dynx import RecurrentLanguageModel
    >>> words = ["ab", "abab", "ababab"] * 40
    >>> model = RecurrentLanguageModel(hidden_size=8, max_iter=10, random_state=0).fit(words)
    >>> model.symbols_, model.predict(["", "aba"]).tolist()
    (['a', 'b'], ['a', 'b'])
    """

    parameter_constraints: ClassVar = NetworkEstimator.parameter_constraints | {
        "cell": [StrOptions(set(CELLS))],
        "hidden_size": [POSITIVE_INTEGER, StrOptions({"auto"})],
        "n_layers": [Interval(Integral, 1, 100, closed="both")],
        "symbols": [None, "array-like", str, range],
        "dropout": [Interval(Real, 0, 1, closed="left"), StrOptions({"auto"})],
        "learning_rate": [Interval(Real, 0, None, closed="neither")],
        "batch_size": [None, POSITIVE_INTEGER],
        "validation_fraction": [Interval(Real, 0, 0.5, closed="both")],
    }

    def __init__(
        self,
        cell: str = "lstm",
        hidden_size: int | str = "auto",
        n_layers: int = 1,
        *,
        symbols: Any = None,
        dropout: float | str = "auto",
        learning_rate: float = 0.01,
        batch_size: int | None = None,
        max_iter: int | None = None,
        validation_fraction: float = 0.05,
        callbacks: list[Any] | None = None,
        device: str = "cpu",
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self.cell = cell
        self.hidden_size = hidden_size
        self.n_layers = n_layers
        self.symbols = symbols
        self.dropout = dropout
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.validation_fraction = validation_fraction
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train the network.

        Parameters
        ----------
        X : list of str, or list of lists of hashable symbols
            The sequences; any may be empty.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_sequences,), default=None
            The weight of each sequence, such as its count.

        Returns
        -------
        self : RecurrentLanguageModel
        """
        X, rng = check_training_sequences(X), make_rng(self.random_state)
        codec = SequenceCodec.from_sequences(X, self.symbols)
        self.symbols_, self.is_text_ = codec.symbols, codec.is_text
        record_training_data(self, X)
        sequences = codec.encode(X)
        chunks, sequence_indices = split_into_chunks(sequences)
        weights = read_weights(sample_weight, len(X))[sequence_indices]
        train, valid = (
            SequenceBatches(sequences, chunks[rows], weights[rows]) if len(rows) else None
            for rows in self._split_validation(rng.permutation(np.flatnonzero(weights)))
        )
        assert train is not None
        n_positions = len(sequences.codes)
        n_epochs = self.max_iter or int(np.clip(DEFAULT_TRAINING_SYMBOLS / n_positions, 3, 100))
        n_symbols = np.clip(n_positions * n_epochs // MIN_TRAINING_STEPS, 32, DEFAULT_BATCH_SYMBOLS)
        batch_size = self.batch_size or max(round(n_symbols * len(chunks) / n_positions), 4)
        n_steps = n_epochs * len(train.split_rows(batch_size, None))
        callbacks = [
            LRScheduler("CosineAnnealingLR", T_max=n_steps, step_every="batch"),
            GradientNormClipping(5.0),
            *([make_early_stopping(max(n_epochs // 4, 5), 0.0)] if valid else []),
        ]
        module, loss = self._make_module(sequences, rng), torch.nn.CrossEntropyLoss
        settings = {"criterion": loss, "lr": self.learning_rate, "batch_size": batch_size}
        self.net_ = self._make_net(module, "adam", callbacks, **settings)
        self.net_.fit_batches(train, valid, n_epochs, rng)
        self.n_iter_ = len(self.net_.history)
        return self

    def _split_validation(self, rows: Array) -> tuple[Array, Array]:
        """Split shuffled chunk indices into training and validation indices."""
        n_validation = min(int(self.validation_fraction * len(rows)), MAX_VALIDATION_CHUNKS)
        if self._callbacks_need_validation():
            n_validation = max(n_validation, 1)
        elif n_validation < MIN_VALIDATION_CHUNKS:
            n_validation = 0
        return rows[n_validation:] if len(rows) > 1 else rows, rows[:n_validation]

    def _make_module(self, sequences: Sequences, rng: np.random.Generator) -> RecurrentNetwork:
        n_codes, n_positions = len(self.symbols_) + 1, len(sequences.codes)
        default_size = 128 if n_positions > 20_000 else 64
        n_hidden = default_size if self.hidden_size == "auto" else int(self.hidden_size)
        n_embedding = min(n_hidden, 64)
        n_weights = n_codes * (n_embedding + n_hidden)
        n_weights += 4 * n_hidden * (n_embedding + (2 * self.n_layers - 1) * n_hidden)
        check_limit("The number of weights", n_weights, MAX_WEIGHTS, "Use a smaller hidden_size.")
        default_dropout = min(0.3 * n_weights / n_positions, 0.4)
        dropout = default_dropout if self.dropout == "auto" else float(self.dropout)
        counts = np.bincount(sequences.codes, minlength=n_codes) + 0.5
        sizes = n_embedding, n_hidden, self.n_layers
        return RecurrentNetwork(counts / counts.sum(), self.cell, sizes, dropout, rng)

    @torch.no_grad()
    def _run_layers(self, codes: Array, state: Array | None) -> tuple[torch.Tensor, Array]:
        """Return the top layer's outputs for codes (n_times, n_runs), and the final state."""
        module = self.net_.module_
        bias = module.head.bias
        initial = None if state is None else torch.from_numpy(state).to(bias)
        outputs, final = module.run_layers(torch.tensor(codes, device=bias.device).long(), initial)
        return outputs, to_numpy(final)

    @torch.no_grad()
    def _compute_output_proba(self, outputs: torch.Tensor) -> Array:
        return compute_softmax(self.net_.module_.head(outputs))

    def make_initial_state(self, inputs: Array) -> Array:
        """Return the zero state for each row of `inputs`. See `StatefulModel`."""
        check_is_fitted(self)
        return np.zeros((len(inputs), self.net_.module_.state_size), np.float32)

    def step(self, state: Array, inputs: Array) -> tuple[Array, Array]:
        """Return the next state and the next-symbol probabilities. See `StatefulModel`."""
        outputs, state = self._run_layers(np.transpose(inputs), state)
        return state, self._compute_output_proba(outputs[0])

    def iterate_proba(self, sequences: Sequences) -> Iterator[tuple[Array, Array]]:
        """Yield positions and their probabilities, batching sequences of similar length."""
        order = np.argsort(-sequences.lengths, kind="stable")
        offsets, sizes, start = sequences.offsets, sequences.lengths[order] + 1, 0
        while start < len(order):
            batch = order[start : start + max(MAX_INFERENCE_POSITIONS // sizes[start], 1)]
            start += len(batch)
            padded = pad_ranges(sequences, offsets[batch], offsets[batch + 1])
            positions, codes, mask = (array.T for array in padded)
            state = None
            for times in split_into_blocks(len(positions), 1, MAX_INFERENCE_POSITIONS):
                outputs, state = self._run_layers(codes[times], state)
                proba = self._compute_output_proba(outputs[torch.from_numpy(mask[times])])
                yield positions[times][mask[times]], proba

    def record_activations(self, X: Any) -> ActivationRecord:
        """Return the values of each layer on the first 10,000 prefixes of X."""
        runner, module = self._make_runner(), self.module_
        sequences = self._encode_test_data(X)[0].truncate(MAX_RECORDED_POSITIONS)
        batches = runner.iterate_states(sequences)
        positions, states, proba = map(np.concatenate, zip(*batches, strict=True))
        weights = {name: to_numpy(weight).T for name, weight in module.named_parameters()}
        embeddings = weights["embedding.weight"].T[sequences.codes[positions - 1]]
        layers = [LayerActivations("input", "identity", embeddings, {})]
        size = module.cell.hidden_size
        # In torch's LSTM and GRU, the third block of weights computes the candidate state.
        candidate = slice(0, size) if self.cell == "rnn" else slice(2 * size, 3 * size)
        for index in range(self.n_layers):
            incoming = {
                index: weights[f"cell.weight_ih_l{index}"][:, candidate],
                index + 1: weights[f"cell.weight_hh_l{index}"][:, candidate],
            }
            values = states[:, index * size : (index + 1) * size]
            layers.append(LayerActivations(f"hidden {index + 1}", "tanh", values, incoming))
        incoming, names = {self.n_layers: weights["head.weight"]}, [*map(str, self.symbols_), "end"]
        layers.append(LayerActivations("output", "identity", proba, incoming, names))
        times = sequences.prefix_lengths[positions]
        return ActivationRecord(layers, times, "symbols read", np.arange(len(times)), proba)
