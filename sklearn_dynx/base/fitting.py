"""Utilities for `fit` methods: rollback on failure, seeding and thread limits."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, cast

import numpy as np
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that ThreadpoolController finds it)
from sklearn.utils import check_random_state
from threadpoolctl import OpenBLASController, ThreadpoolController

from sklearn_dynx.base._compat import validate_parameter_constraints
from sklearn_dynx.base.types import Seed


def atomic_fit[Method: Callable[..., Any]](fit: Method) -> Method:
    """Decorate `fit` to validate the parameters, and to restore the attributes if it raises."""
    return _wrap_fit(fit, validate=True)


def restore_on_failure[Method: Callable[..., Any]](fit: Method) -> Method:
    """Decorate `fit` to restore the attributes if it raises."""
    return _wrap_fit(fit, validate=False)


def _wrap_fit[Method: Callable[..., Any]](fit: Method, validate: bool) -> Method:
    @functools.wraps(fit)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        if validate:
            parameters = self.get_params(deep=False)
            constraints = self.parameter_constraints
            validate_parameter_constraints(constraints, parameters, type(self).__name__)
        saved_attributes = dict(vars(self))
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            vars(self).clear()
            vars(self).update(saved_attributes)
            raise

    return cast(Method, wrapper)


def make_rng(random_state: Seed) -> np.random.Generator:
    """Return a new generator. `random_state=None` does not advance NumPy's global state."""
    if random_state is None:
        return np.random.default_rng()
    return np.random.default_rng(check_random_state(random_state).randint(2**31 - 1))


@functools.cache
def _get_blas_libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


class _BlasLimit:
    """The number of active limits in all threads, and the thread counts before the first."""

    lock: ClassVar = threading.Lock()
    reference_count = 0
    original_counts: ClassVar[dict[Any, int]] = {}


def _set_blas_threads(thread_counts: dict[Any, int]) -> None:
    for library, thread_count in thread_counts.items():
        if library.num_threads != thread_count:
            library.set_num_threads(thread_count)
    # threadpoolctl ignores all threads but the one that last limited OpenBLAS, and the fit that
    # restores the count can run in another thread.
    OpenBLASController.clear_controlling_thread()


def _has_thread_local_limit(library: Any) -> bool:
    layer = library.internal_api, getattr(library, "threading_layer", None)
    return library.internal_api == "mkl" or layer == ("openblas", "openmp")


@contextmanager
def limit_blas_threads() -> Iterator[int]:
    """Limit BLAS to one thread, and yield its previous thread count.

    The summation order of BLAS depends on its thread count, and training amplifies rounding
    errors. Callers process fixed blocks in parallel instead, so that a seed gives the same
    result for any `n_jobs`. A process-wide limit ends when the last caller exits.
    """
    with _BlasLimit.lock:
        counts = {library: library.num_threads for library in _get_blas_libraries()}
        if _BlasLimit.reference_count == 0:
            _BlasLimit.original_counts = counts
        _set_blas_threads(dict.fromkeys(counts, 1))
        _BlasLimit.reference_count += 1
    try:
        yield min(_BlasLimit.original_counts.values(), default=1)
    finally:
        with _BlasLimit.lock:
            _BlasLimit.reference_count -= 1
            restored = {key: n for key, n in counts.items() if _has_thread_local_limit(key)}
            if _BlasLimit.reference_count == 0:
                restored = _BlasLimit.original_counts | restored
            _set_blas_threads(restored)
