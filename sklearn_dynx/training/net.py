"""The skorch net that trains every network."""

import io
import traceback
from collections.abc import Callable, Iterator
from typing import Any, Self

import cloudpickle
import numpy as np
import torch
from skorch import NeuralNet
from skorch.callbacks import EarlyStopping, LRScheduler

from sklearn_dynx.base.types import Array
from sklearn_dynx.training.batches import Batches
from sklearn_dynx.training.levenberg_marquardt import (
    LeastSquares,
    LevenbergMarquardt,
    get_flat_weights,
)
from sklearn_dynx.training.threads import limit_threads


class _EpochIterable:
    """An iterable that creates a new batch iterator for each epoch."""

    def __init__(self, make_iterator: Callable[[], Iterator[Any]]) -> None:
        self.make_iterator = make_iterator

    def __iter__(self) -> Iterator[Any]:
        return self.make_iterator()


class _StopTraining(Exception):
    """Ends the training loop when the optimizer has converged."""


class Net(NeuralNet):
    """A skorch net that trains on `Batches`, or on a `LeastSquares` problem.

    Unlike `NeuralNet`, it batches by array indexing, passes the full data set to each step of
    L-BFGS and Levenberg-Marquardt, and propagates KeyboardInterrupt.
    A module with a `penalty()` method has it added to the training loss.
    """

    def __getstate__(self) -> dict[str, Any]:
        # skorch pickles the module apart from the rest, which duplicates shared tensors, and
        # reloads it with `weights_only=True`, which torch refuses for that format.
        buffer = io.BytesIO()
        torch.save(vars(self), buffer, pickle_module=cloudpickle)
        return {"device": self.device, "archive": buffer.getvalue()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # `weights_only=False` adds no risk: the enclosing pickle can already run any code.
        map_location = None if is_device_available(state["device"]) else "cpu"
        archive = io.BytesIO(state["archive"])
        self.__dict__.update(torch.load(archive, map_location=map_location, weights_only=False))
        self.device = map_location or state["device"]

    def fit_batches(
        self,
        training_set: Any,
        validation_set: Any,
        epochs: int,
        rng: np.random.Generator | None = None,
    ) -> Self:
        """Train for at most `epochs` more epochs, from the current weights."""
        if not self.initialized_:
            self.initialize()
        if isinstance(self.optimizer_, LevenbergMarquardt):
            self.optimizer_.relative_gains.clear()
        self._rng, self._validation_set = rng, validation_set
        try:
            with limit_threads():
                return self.partial_fit(training_set, epochs=epochs)
        finally:
            del self._rng, self._validation_set
            for _, callback in self.callbacks_:
                if isinstance(callback, LRScheduler):
                    # Each loop recreates it, and its optimizer reference breaks joblib.hash.
                    callback.lr_scheduler_ = None
            self.module_.eval()

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None, **fit_params: Any) -> Self:
        """Run the training loop. Catch early stopping, but not the user's Ctrl-C."""
        self.notify("on_train_begin", X=X, y=y)
        try:
            self.fit_loop(X, y, **fit_params)
        except _StopTraining:
            pass
        except KeyboardInterrupt as interrupt:
            # skorch's EarlyStopping also raises KeyboardInterrupt.
            frame, _ = list(traceback.walk_tb(interrupt.__traceback__))[-1]
            is_early_stopping = isinstance(frame.f_locals.get("self"), EarlyStopping)
            if not (is_early_stopping and frame.f_code.co_name == "on_epoch_end"):
                raise
        self.notify("on_train_end", X=X, y=y)
        return self

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        """Start an epoch, unless Levenberg-Marquardt has converged."""
        if getattr(self.optimizer_, "has_converged", False):
            raise _StopTraining
        super().on_epoch_begin(net, **kwargs)

    def get_split_datasets(self, X: Any, y: Any = None, **fit_params: Any) -> tuple[Any, Any]:
        """Return the training and validation sets passed to `fit_batches`."""
        return X, self._validation_set

    def get_dataset(self, X: Any, y: Any = None) -> Any:
        """Return `Batches` and `LeastSquares` unchanged, and let skorch wrap other data."""
        return X if isinstance(X, Batches | LeastSquares) else super().get_dataset(X, y)

    def get_iterator(self, dataset: Any, training: bool = False) -> Any:
        """Return an iterable of batches; a full-batch optimizer gets the data set as one."""
        if isinstance(dataset, LeastSquares):
            return [(dataset, torch.from_numpy(dataset.target))]
        if not isinstance(dataset, Batches):
            return super().get_iterator(dataset, training)
        if training and isinstance(self.optimizer_, torch.optim.LBFGS):
            return [(dataset, None)]
        rng = self._rng if training else None
        return _EpochIterable(
            lambda: map(dataset.get_batch, dataset.split_rows(self.batch_size, rng))
        )

    def train_step(self, batch: Any, **fit_params: Any) -> dict[str, Any]:
        """Take one step of the optimizer."""
        data = batch[0]
        if isinstance(data, LeastSquares):
            return self._make_step_result(data, self.optimizer_.step(data))
        return super().train_step(batch, **fit_params)

    def train_step_single(self, batch: Any, **fit_params: Any) -> dict[str, Any]:
        """Compute the loss and its gradient. For a full data set, accumulate them by batch."""
        data = batch[0]
        if not isinstance(data, Batches):
            return super().train_step_single(batch, **fit_params)
        self._set_training(True)
        total_loss = torch.zeros((), dtype=torch.float64)
        for rows in data.split_rows(self.batch_size, None):
            inputs, target = data.get_batch(rows)
            loss = self.get_loss(self.infer(inputs), target, inputs, True) * len(rows) / len(data)
            loss.backward()
            total_loss += loss.item()
        return {"loss": total_loss, "y_pred": None}

    def validation_step(self, batch: Any, **fit_params: Any) -> dict[str, Any]:
        """Compute the loss on a validation batch."""
        data = batch[0]
        if isinstance(data, LeastSquares):
            theta = get_flat_weights(self.module_.parameters())
            return self._make_step_result(data, data.accept_weights(theta))
        return super().validation_step(batch, **fit_params)

    def _make_step_result(self, problem: LeastSquares, outputs: Array) -> dict[str, Any]:
        loss = problem.compute_error(outputs, self.optimizer_.huber) / problem.target.size
        return {"loss": torch.tensor(loss, dtype=torch.float64), "y_pred": torch.tensor(outputs)}

    def infer(self, x: Any, **fit_params: Any) -> Any:
        """Call the module on all inputs but the sample weights."""
        if isinstance(x, dict):
            x = {name: value for name, value in x.items() if name != "weight"}
        return super().infer(x, **fit_params)

    def get_loss(self, y_pred: Any, y_true: Any, X: Any = None, training: bool = False) -> Any:
        """Return the weighted mean of the criterion, plus the module's penalty in training."""
        losses = super().get_loss(y_pred, y_true)
        if "weight" in X:
            weight = X["weight"].to(losses)
            losses = losses * weight.reshape(weight.shape + (1,) * (losses.ndim - weight.ndim))
        loss = losses.mean()
        if training and hasattr(self.module_, "penalty"):
            loss = loss + self.module_.penalty()
        return loss


def is_device_available(device: str | torch.device) -> bool:
    """Return True if this process can allocate tensors on `device`."""
    device = torch.device(device)
    return (device.index or 0) < torch.get_device_module(device).device_count()
