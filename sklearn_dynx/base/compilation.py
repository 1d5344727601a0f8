"""The decorator of the numba kernels."""

from collections.abc import Callable
from typing import Any


def compile_kernel(function: Callable[..., Any], fastmath: bool | set[str] = True) -> Any:
    """Compile `function` on its first call, with a disk cache if a directory is writable.

    The kernel releases the GIL, and division by zero follows NumPy's rules.
    """
    from numba import njit

    options: dict[str, Any] = {"nogil": True, "fastmath": fastmath, "error_model": "numpy"}
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:
        # numba raises this if none of its cache directories is writable.
        return njit(**options)(function)
