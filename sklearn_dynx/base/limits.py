"""Size limits, which are checked before any allocation, and blockwise processing."""

from typing import Any

import numpy as np

from sklearn_dynx.base.types import Array

MAX_LAG = 100_000
MAX_TERMS = 100_000
MAX_SERIES_TERMS = 5_000
MAX_ORDER = 12
MAX_WEIGHTS = 50_000_000
MAX_LM_WEIGHTS = 10_000
MAX_STATES = 1_000
MAX_KERNEL_BYTES = 2**30
MAX_TABLE_BYTES = 2**33

# The number of array elements in a block that fits the CPU cache.
BLOCK_SIZE = 2**18


def check_limit(description: str, value: float, limit: float, hint: str = "") -> None:
    """Raise a ValueError that names `description` and ends in `hint` if `value > limit`."""
    if value > limit:
        raise ValueError(f"{description} is {value:,}, past the limit of {limit:,}. {hint}".strip())


def check_memory(description: str, n_elements: Any, limit: int, hint: str) -> None:
    """Raise a ValueError if `n_elements` float64 values take more than `limit` bytes."""
    if 8 * n_elements > limit:
        raise ValueError(
            f"{description} would hold {n_elements:,} numbers ({8 * n_elements / 2**30:,.1f} GiB), "
            f"past the limit of {limit / 2**30:g} GiB. {hint}"
        )


def select_quasi_random_rows(n_rows: int, count: int) -> Array:
    """Return `count` row indices. The golden-ratio stride avoids aliasing with periodic data."""
    return np.argsort(np.arange(n_rows) * 0.6180339887 % 1)[:count]


def split_into_blocks(n_rows: int, width: int, size: int = BLOCK_SIZE) -> list[slice]:
    """Split `n_rows` rows of `width` elements into slices of about `size` elements."""
    step = max(size // max(width, 1), 1)
    return [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]
