"""The base class of the estimators that wrap a skorch net."""

from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from sklearn_dynx.base._compat import Interval
from sklearn_dynx.training.callbacks import ProgressBar, copy_callbacks
from sklearn_dynx.training.levenberg_marquardt import (
    LevenbergMarquardt,
)
from sklearn_dynx.training.net import Net
from sklearn_dynx.training.steepest_descent import SteepestDescent

_SOLVER_SETTINGS: dict[str, dict[str, Any]] = {
    "lm": {"optimizer": LevenbergMarquardt},
    "adam": {"optimizer": torch.optim.Adam, "optimizer__fused": True},
    "descent": {"optimizer": SteepestDescent},
    "lbfgs": {
        "optimizer": torch.optim.LBFGS,
        "lr": 1.0,
        "optimizer__max_iter": 20,
        "optimizer__history_size": 20,
        "optimizer__tolerance_change": 1e-14,
        "optimizer__tolerance_grad": 1e-12,
        "optimizer__line_search_fn": "strong_wolfe",
    },
}


def check_layer_sizes(hidden_layer_sizes: Any, allow_empty: bool = True) -> tuple[int, ...]:
    """Validate `hidden_layer_sizes`; `allow_empty` allows zero layers."""
    sizes = np.atleast_1d(hidden_layer_sizes)
    is_valid = allow_empty
    if sizes.size:
        is_valid = sizes.ndim == 1 and sizes.dtype.kind in "iu" and sizes.min() >= 1
    if not is_valid:
        raise ValueError(
            f"hidden_layer_sizes must be positive integers, got {hidden_layer_sizes!r}."
        )
    return tuple(map(int, sizes))


class NetworkEstimator(BaseEstimator):
    """Base class of the estimators that wrap a skorch net."""

    callbacks: list[Any] | None
    device: str
    verbose: bool
    net_: Net

    parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "max_iter": [Interval(Integral, 1, None, closed="left"), None],
        "callbacks": [list, None],
        "device": [str, torch.device],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }

    @property
    def module_(self) -> Any:
        """The trained torch module."""
        check_is_fitted(self)
        return self.net_.module_

    @property
    def loss_curve_(self) -> list[float]:
        """The training loss after each epoch."""
        check_is_fitted(self)
        return [row["train_loss"] for row in self.net_.history]

    def _make_net(
        self, module: torch.nn.Module, solver: str, solver_callbacks: list[Any], **settings: Any
    ) -> Net:
        """Wrap a module. The user's callbacks run first, so they see the last epoch too."""
        callbacks = copy_callbacks(self.callbacks or [])
        if self.verbose:
            callbacks.append(("progress", ProgressBar()))
        defaults = {"criterion": torch.nn.MSELoss, "criterion__reduction": "none"}
        net = Net(
            module,
            callbacks=callbacks + solver_callbacks,
            callbacks__print_log=None,
            device=self.device,
            train_split=None,
            verbose=0,
            **(defaults | settings | _SOLVER_SETTINGS[solver]),
        )
        return net.initialize()

    def _callbacks_need_validation(self) -> bool:
        """Return True if one of the user's callbacks monitors the validation set."""
        callbacks = [c[1] if isinstance(c, tuple) else c for c in self.callbacks or []]
        return any(
            str(getattr(callback, "monitor", "")).startswith("valid")
            or getattr(callback, "on_train", True) is False
            for callback in callbacks
        )
