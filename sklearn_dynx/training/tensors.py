"""Convert between NumPy arrays and torch tensors."""

import numpy as np
import torch

from sklearn_dynx.base.types import Array


def make_parameter(values: Array, dtype: torch.dtype = torch.float64) -> torch.nn.Parameter:
    """Copy an array into a parameter, without using torch's generator or default dtype."""
    return torch.nn.Parameter(torch.tensor(np.ascontiguousarray(values), dtype=dtype))


def to_numpy(tensor: torch.Tensor) -> Array:
    """Return a tensor's values as a NumPy array on the host."""
    return tensor.detach().cpu().numpy()
