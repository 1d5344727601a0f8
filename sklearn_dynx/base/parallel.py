"""Run independent jobs through joblib."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

from joblib import wrap_non_picklable_objects
from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from sklearn_dynx.base.fitting import limit_blas_threads


def run_jobs[Result](
    task: Callable[[Any], Result],
    jobs: Sequence[Any],
    n_jobs: int | None = None,
    verbose: bool = False,
    *,
    releases_gil: bool = False,
) -> Iterator[Result]:
    """Yield `task(job)` for each job, in order.

    A `releases_gil` task releases the GIL, so it runs in threads. BLAS is then limited to one
    thread, and `n_jobs` defaults to the previous BLAS thread count.
    """
    return_as = "generator"
    if not get_active_backend()[0].supports_return_generator:
        # The multiprocessing back end returns only lists, and cannot pickle closures.
        return_as, task = "list", wrap_non_picklable_objects(task, keep_wrapper=False)
    with limit_blas_threads() if releases_gil else nullcontext() as blas_thread_count:
        n_jobs = 1 if len(jobs) == 1 else n_jobs or blas_thread_count
        parallel = Parallel(n_jobs, prefer="threads" if releases_gil else None, return_as=return_as)
        # `delayed(task)` would copy attributes of the task, such as its annotation function.
        results = parallel(delayed(operator.call)(task, job) for job in jobs)
        yield from tqdm(results, total=len(jobs), disable=not verbose, leave=False)
