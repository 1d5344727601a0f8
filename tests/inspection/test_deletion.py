"""The deletion test of a feature ranking."""

import numpy as np
import pytest

from sklearn_dynx.inspection.deletion import compute_deletion_gain


@pytest.mark.parametrize(("importances", "expected"), [([1, 0], 1), ([0, 1], -1), ([1, 1], 0)])
def test_compute_deletion_gain_with_one_relevant_column(importances, expected):
    X = np.random.default_rng(0).normal(size=(600, 2))
    gain = compute_deletion_gain(
        lambda X: X[:, :1], np.arange(2), X, X[:, :1], np.array(importances)
    )
    assert gain == pytest.approx(expected, abs=0.15)
