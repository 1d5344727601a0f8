import pytest
from joblib import parallel_config

from sklearn_dynx.base.parallel import run_jobs


@pytest.mark.parametrize("backend", ["multiprocessing", "threading", "sequential"])
@pytest.mark.parametrize(("n_jobs", "compiled"), [(None, False), (None, True), (2, True)])
def test_run_jobs_runs_closure_in_order(backend, n_jobs, compiled):
    offset = 10

    def add_offset(job: int) -> int:
        return job + offset

    with parallel_config(backend=backend):
        assert list(run_jobs(add_offset, range(4), n_jobs, releases_gil=compiled)) == [
            10,
            11,
            12,
            13,
        ]
