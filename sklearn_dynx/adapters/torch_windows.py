"""The simulation of a window as a torch module."""

from typing import TYPE_CHECKING

import torch
from torch import nn

if TYPE_CHECKING:
    from sklearn_dynx.adapters.recurrent import RecurrentFunction


class WindowSimulation(nn.Module):
    """A `RecurrentFunction` with a separate module for each step, which DeepLift requires."""

    def __init__(self, function: RecurrentFunction, steps: list[nn.Module]) -> None:
        super().__init__()
        self.function, self.steps = function, nn.ModuleList(steps)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        """Map rows to outputs."""
        return self.function.simulate_windows(rows, list(self.steps), torch.where)
