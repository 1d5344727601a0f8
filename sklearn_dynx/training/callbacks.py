"""The skorch callbacks of the network estimators."""

import copy
import inspect
from typing import Any

import torch
from skorch.callbacks import Callback, EarlyStopping, LRScheduler
from tqdm.auto import tqdm

from sklearn_dynx.training.net import Net


class ProgressBar(Callback):
    """A tqdm bar over the epochs of one training loop."""

    def on_train_begin(self, net: Net, **kwargs: Any) -> None:
        """Open the bar."""
        self.bar = tqdm(desc="Training", unit=" epochs", leave=False)

    def on_epoch_end(self, net: Net, **kwargs: Any) -> None:
        """Advance the bar, and show the losses."""
        row = net.history[-1]
        losses = {name: f"{row[name]:.3g}" for name in ("train_loss", "valid_loss") if name in row}
        self.bar.set_postfix(losses, refresh=False)
        self.bar.update()

    def on_train_end(self, net: Net, **kwargs: Any) -> None:
        """Close the bar."""
        self.bar.close()
        del self.bar


def copy_callbacks(callbacks: list[Any]) -> list[Any]:
    """Deep-copy skorch callbacks, but share their constructor arguments and open resources.

    A copy has its own state, and still writes to a list, file or logger that the user passed.
    """
    memo: dict[int, Any] = {}
    for entry in callbacks:
        callback = entry[1] if isinstance(entry, tuple | list) else entry
        if callback is None or isinstance(callback, type):
            continue
        parameters = inspect.signature(type(callback)).parameters
        for name, value in vars(callback).items():
            is_argument = name.lstrip("_") in parameters and not isinstance(value, Callback)
            if is_argument or not _is_copyable(value):
                memo[id(value)] = value
    return copy.deepcopy(callbacks, memo)


def _is_copyable(value: Any) -> bool:
    """Return False if `value` holds an open file, a lock or a similar resource."""
    try:
        copy.deepcopy(value)
    except TypeError, RuntimeError:
        return False
    return True


def make_plateau_scheduler(patience: int) -> LRScheduler:
    """Halve the learning rate whenever the validation loss reaches a plateau."""
    policy = torch.optim.lr_scheduler.ReduceLROnPlateau
    return LRScheduler(policy, monitor="valid_loss", factor=0.5, patience=patience, threshold=1e-2)


def make_early_stopping(
    patience: int, tolerance: float, monitor: str = "valid_loss"
) -> EarlyStopping:
    """Stop after `patience` epochs without relative improvement, and load the best weights."""
    return EarlyStopping(
        monitor, patience, tolerance, threshold_mode="rel", sink=_discard_message, load_best=True
    )


def _discard_message(message: str) -> None:
    """Discard a log message of skorch."""
