"""Steepest descent on a least-squares problem."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from sklearn_dynx.base.types import Array
from sklearn_dynx.training.levenberg_marquardt import (
    LeastSquares,
    get_flat_weights,
    set_flat_weights,
)

MAX_HALVINGS = 60


class SteepestDescent(torch.optim.Optimizer):
    """Gradient descent on the mean squared error, with backtracking on the learning rate.

    Parameters
    ----------
    params : iterable of Parameter
    lr : float
        The initial learning rate. It is halved whenever a step would increase the error.
    scale : ndarray or float
        The diagonal preconditioner of the gradient.
    """

    huber = None

    def __init__(self, params: Iterable[Any], lr: float, scale: Array | float = 1.0) -> None:
        super().__init__(params, {"lr": lr, "scale": scale})

    def step(self, problem: LeastSquares) -> Array:  # type: ignore[override]
        """Take one step; return the new outputs."""
        (group,) = self.param_groups
        theta = get_flat_weights(group["params"])
        outputs = problem.accept_weights(theta)
        weight = 1.0 if problem.weight is None else problem.weight[:, None]
        output_gradient = (2 / outputs.size * weight * (outputs - problem.target)).ravel()
        gradient, end = np.zeros_like(theta), 0
        for block in problem.iterate_jacobian(theta):
            gradient += output_gradient[end : (end := end + len(block))] @ block
        for _ in range(MAX_HALVINGS):
            trial_theta = theta - group["lr"] * group["scale"] * gradient
            trial_outputs = problem.compute_outputs(trial_theta)
            if problem.compute_error(trial_outputs) <= problem.compute_error(outputs):
                set_flat_weights(group["params"], trial_theta)
                return trial_outputs
            group["lr"] /= 2
        return outputs
