import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_dynx.base.scaling import Scaling, compute_principal_axes


def test_standardize_large_offset_tiny_scale_and_constant_columns():
    signs = np.tile([-1.0, 1.0], 5)
    values = np.column_stack([1e12 + signs, 1e-100 * signs, np.full(10, 0.1)])
    standardized = Scaling.from_values(values).standardize(values)
    assert_allclose(standardized[:, :2].T, [signs, signs])
    assert_array_equal(standardized[:, 2], 0)


def test_compute_principal_axes_sorts_truncates_and_fixes_signs():
    covariance = np.array([[2.0, -1, 0], [-1, 2, 0], [0, 0, 1e-9]])
    variances, axes = compute_principal_axes(covariance, 1e-6)
    assert_allclose(variances, [3, 1])
    assert_allclose(np.sqrt(2) * axes.T, [[1, -1, 0], [1, 1, 0]], atol=1e-12)
