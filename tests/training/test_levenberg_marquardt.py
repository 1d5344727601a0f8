import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_dynx.training.levenberg_marquardt import (
    LeastSquares,
    LevenbergMarquardt,
    get_flat_weights,
)
from sklearn_dynx.training.tensors import make_parameter

RNG = np.random.default_rng(0)
DESIGN = RNG.normal(size=(200, 3))
COEFFICIENTS = np.array([1.0, -2.0, 0.5])
TARGET = DESIGN @ COEFFICIENTS + 0.1 * RNG.normal(size=200)


class LinearProblem(LeastSquares):
    def __init__(self, target, weight=None):
        self.target, self.weight = target[:, None], weight

    def compute_outputs(self, theta):
        return DESIGN @ theta[:, None]

    def iterate_jacobian(self, theta):
        yield from np.array_split(DESIGN.copy(), 3)


def minimize_problem(problem, **options):
    parameters = [make_parameter(np.zeros(3))]
    optimizer = LevenbergMarquardt(parameters, learn_decay=False, **options)
    for _ in range(20):
        optimizer.step(problem)
    assert optimizer.has_converged
    return get_flat_weights(parameters)


@pytest.mark.parametrize("weight", [None, np.linspace(0, 2, 200)])
def test_step_converges_to_ridge_solution(weight):
    weighted = DESIGN.T * (1 if weight is None else weight)
    expected = np.linalg.solve(weighted @ DESIGN + np.diag([30, 30, 0]), weighted @ TARGET)
    actual = minimize_problem(
        LinearProblem(TARGET, weight), groups=np.array([0, 0, -1]), decay=30.0
    )
    assert_allclose(actual, expected, atol=1e-6)


def test_robust_step_ignores_outliers():
    problem = LinearProblem(TARGET + 1000 * (np.arange(200) % 40 == 0))
    assert_allclose(
        minimize_problem(problem, groups=np.full(3, -1), robust=True), COEFFICIENTS, atol=0.05
    )
