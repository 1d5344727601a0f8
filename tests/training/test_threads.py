from concurrent.futures import ThreadPoolExecutor

import torch
from threadpoolctl import OpenBLASController, ThreadpoolController

from sklearn_dynx.training.threads import limit_threads


def test_limit_threads_restores_counts_after_overlapping_use():
    blas = ThreadpoolController().select(user_api="blas")
    original_count = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        with blas.limit(limits=2), ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
            OpenBLASController.clear_controlling_thread()
            limits = {first: limit_threads(), second: limit_threads()}
            for pool, limit in limits.items():
                pool.submit(limit.__enter__).result()
            for pool, limit in limits.items():
                assert pool.submit(torch.get_num_threads).result() == 1
                assert {library["num_threads"] for library in blas.info()} == {1}
                pool.submit(limit.__exit__, None, None, None).result()
            assert {library["num_threads"] for library in blas.info()} == {2}
            with ThreadPoolExecutor(1) as third:
                for pool in (first, second, third):
                    assert pool.submit(torch.get_num_threads).result() == 3
        with limit_threads():
            with limit_threads():
                pass
            assert torch.get_num_threads() == 1
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(original_count)
