"""Limit the thread counts of torch and BLAS during training."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

import torch

from sklearn_dynx.base.fitting import limit_blas_threads


class _TorchLimit:
    """The threads that are inside `limit_threads`, and the thread count before the first."""

    lock: ClassVar = threading.Lock()
    thread_ids: ClassVar[list[int]] = []
    original_thread_count = 1


@contextmanager
def limit_threads() -> Iterator[None]:
    """Limit torch and BLAS to one thread, so that a seed gives one result for any `n_jobs`."""
    thread_id = threading.get_ident()
    with _TorchLimit.lock:
        thread_count = torch.get_num_threads()
        if not _TorchLimit.thread_ids:
            _TorchLimit.original_thread_count = thread_count
        elif thread_id not in _TorchLimit.thread_ids:
            # torch's count is per thread, but a new thread inherits the last value that any
            # thread set, which is the limit of the other fit.
            thread_count = _TorchLimit.original_thread_count
        _TorchLimit.thread_ids.append(thread_id)
        torch.set_num_threads(1)
    try:
        with limit_blas_threads(), torch.enable_grad():
            yield
    finally:
        with _TorchLimit.lock:
            _TorchLimit.thread_ids.remove(thread_id)
            torch.set_num_threads(thread_count)
