"""Wrap a torch step function as a language model."""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator

from sklearn_dynx.base.types import Array
from sklearn_dynx.data.sequences import check_symbols
from sklearn_dynx.sequences.network import compute_softmax
from sklearn_dynx.sequences.prediction import LanguageEstimatorMixin
from sklearn_dynx.sequences.runner import SequenceRunner
from sklearn_dynx.training.tensors import to_numpy

# Threads can share a module, so one must not restore training mode while another runs it.
EVALUATION_LOCK = threading.RLock()


class TorchLanguageModel(LanguageEstimatorMixin, BaseEstimator):
    """Wrap a trained torch network as a language model, for `AutomatonExplainer`.

    The wrapper counts as fitted, and `fit` does nothing. The torch modules that `step` calls run
    in evaluation mode, and their modes are restored. Any other randomness is an error.

    Parameters
    ----------
    step : callable
        `step(codes, state)` returns `(logits, state)`. `codes` holds an index into
        `symbols` for each sequence of a batch; the first call gets `len(symbols)` and a
        state of None. `logits` has a column for each symbol, then one for the end. The
        state is a tensor or a tuple of tensors.
    symbols : list or str
        The alphabet. If it is a string, `sample` returns strings.
    batch_dim : int, default=0
        The batch axis of the state's tensors; 1 for `torch.nn.LSTM`.
    device : str, default="cpu"
        The torch device of the codes passed to `step`.

    Examples
    --------
    >>> import torch
    >>> from sklearn_dynx import TorchLanguageModel
    >>> embed, lstm, head = torch.nn.Embedding(3, 4), torch.nn.LSTM(4, 5), torch.nn.Linear(5, 3)
    >>> def step(codes, state):
    ...     output, state = lstm(embed(codes)[None], state)
    ...     return head(output[0]), state
    >>> TorchLanguageModel(step, "ab", batch_dim=1).predict_proba(["", "abba"]).shape
    (2, 3)
    """

    def __init__(
        self,
        step: Callable[[torch.Tensor, Any], tuple[torch.Tensor, Any]],
        symbols: Iterable[Hashable],
        *,
        batch_dim: int = 0,
        device: str = "cpu",
    ) -> None:
        self.step = step
        self.symbols = symbols
        self.batch_dim = batch_dim
        self.device = device

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Do nothing: the network is already trained."""
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True

    @property
    def symbols_(self) -> list[Hashable]:  # type: ignore[override]
        """The alphabet."""
        return check_symbols(self.symbols)

    @property
    def is_text_(self) -> bool:  # type: ignore[override]
        """Whether `sample` returns strings."""
        return isinstance(self.symbols, str)

    def to_stateful_model(self) -> TorchStepAdapter:
        """Return an equivalent `StatefulModel`. The `step` parameter has another signature."""
        return TorchStepAdapter(self)

    def _make_runner(self) -> SequenceRunner:
        runner = SequenceRunner(self.to_stateful_model(), self._make_codec())
        runner.check_deterministic()
        return runner


class TorchStepAdapter:
    """The `StatefulModel` of a `TorchLanguageModel`, with the state's tensors flattened to rows.

    The initial state has no columns, and stands for None.
    """

    def __init__(self, model: TorchLanguageModel) -> None:
        self.model, self.n_symbols = model, len(model.symbols_)
        self.example_state = self._compute_start()[0]
        shapes = [tuple(tensor.shape) for tensor in _list_tensors(self.example_state)]
        if any(shape[model.batch_dim] != 2 for shape in shapes):
            raise ValueError(
                f"For 2 sequences the state has shapes {shapes}, so batch_dim={model.batch_dim} is "
                "not its batch axis. torch's LSTM, GRU and RNN need batch_dim=1."
            )

    def make_initial_state(self, inputs: Array) -> Array:
        """Return an array with no columns."""
        return np.empty((len(inputs), 0), np.float32)

    def step(self, state: Array, inputs: Array) -> tuple[Array, Array]:
        """Return the next state and the next-symbol probabilities."""
        if state.shape[1] == 0:
            tensors, proba = self._compute_start()
            rows = np.zeros(len(inputs), int)
            return self._flatten_state(tensors)[rows], proba[rows]
        tensors, proba = self._call_step(inputs[:, 0], self._unflatten_state(state))
        return self._flatten_state(tensors), proba

    def _compute_start(self) -> tuple[Any, Array]:
        # The batch has two rows, because any axis of length 1 could pass for the batch axis.
        return self._call_step(np.full(2, self.n_symbols), None)

    @torch.no_grad()
    def _call_step(self, codes: Array, state: Any) -> tuple[Any, Array]:
        inputs = torch.tensor(codes, device=self.model.device).long()
        with EVALUATION_LOCK, _use_evaluation_mode(self.model.step):
            logits, state = self.model.step(inputs, state)
        if logits.shape != (expected := (len(codes), self.n_symbols + 1)):
            raise ValueError(
                f"step returned logits of shape {tuple(logits.shape)}; expected {expected}: a row "
                "for each sequence, and a column for each symbol and for the end."
            )
        return state, compute_softmax(logits)

    def _flatten_state(self, state: Any) -> Array:
        tensors = [tensor.movedim(self.model.batch_dim, 0) for tensor in _list_tensors(state)]
        return to_numpy(torch.cat([tensor.reshape(len(tensor), -1) for tensor in tensors], dim=1))

    def _unflatten_state(self, state: Array) -> Any:
        examples, batch_dim = _list_tensors(self.example_state), self.model.batch_dim
        shapes = [example.movedim(batch_dim, 0).shape[1:] for example in examples]
        blocks = torch.tensor(state).split([shape.numel() for shape in shapes], dim=1)
        tensors = [
            block.reshape(len(state), *shape).movedim(0, batch_dim).to(example).contiguous()
            for block, shape, example in zip(blocks, shapes, examples, strict=True)
        ]
        return tensors[0] if torch.is_tensor(self.example_state) else tuple(tensors)


@contextmanager
def _use_evaluation_mode(function: Callable[..., Any]) -> Iterator[None]:
    """Disable training mode on the owner of `function` and on each module that this thread calls.

    A function can reach modules through closures and globals, so only a hook can find them all.
    """
    thread_id, changed_modules = threading.get_ident(), []

    def disable_training(root: Any, args: Any = None) -> None:
        if isinstance(root, torch.nn.Module) and threading.get_ident() == thread_id:
            for module in root.modules():
                if module.training:
                    changed_modules.append(module)
                    module.training = False

    try:
        disable_training(getattr(function, "__self__", function))
        with torch.nn.modules.module.register_module_forward_pre_hook(disable_training):
            yield
    finally:
        for module in changed_modules:
            module.training = True


def _list_tensors(state: Any) -> list[torch.Tensor]:
    return [state] if torch.is_tensor(state) else list(state)
