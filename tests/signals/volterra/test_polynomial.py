from itertools import permutations

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from sklearn_dynx.signals.volterra.polynomial import FactoredPolynomial


def contract_kernel(kernel, windows):
    values = np.broadcast_to(kernel, (len(windows), *kernel.shape))
    for _ in range(kernel.ndim):
        values = np.einsum("r...j,rj->r...", values, windows)
    return values


@given(st.integers(1, 4), st.integers(1, 4), st.integers(0, 100))
def test_polynomial_representations_agree(order, n_directions, seed):
    normal = np.random.default_rng(seed).standard_normal
    tensors = [normal((2, *[n_directions] * n)) for n in range(2, order + 1)]
    center, basis, x = normal(3), normal((3, n_directions)), normal((5, 3))
    polynomial = FactoredPolynomial.from_tensors(center, normal(2), normal((3, 2)), basis, tensors)
    for n, tensor in enumerate(tensors, start=2):
        assert_allclose(
            polynomial.evaluate_degrees(x)[n - 1, :, 1],
            contract_kernel(tensor[1], (x - center) @ basis),
        )
    shifted = polynomial.shift_center(normal(3))
    d = x - shifted.center
    kernels = [shifted.compute_kernel(n, 1) for n in range(order + 1)]
    assert_allclose(sum(contract_kernel(h, d) for h in kernels), polynomial(x)[:, 1], atol=1e-8)
    for n, h in enumerate(kernels[1:], start=1):
        assert all(np.allclose(h, h.transpose(p)) for p in permutations(range(n)))
        assert_allclose(shifted.compute_diagonal(n)[:, 1], h[(np.arange(3),) * n], atol=1e-9)
        directions, weights = shifted.decompose_into_ridges(n)
        assert_allclose((d @ directions) ** n @ weights[:, 1], contract_kernel(h, d), atol=1e-7)
