import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

from sklearn_dynx.datasets import make_feedback_system


def test_make_feedback_system_matches_ode_solver_and_kernels():
    X, y = make_feedback_system(40, amplitude=2.5, random_state=0)
    state = 0.0
    for u, value in zip(X[:, 0], y, strict=True):
        derivative = lambda t, y, u=u: u - 2.64 * y - 1.45 * y**2  # noqa: E731
        state = solve_ivp(derivative, (0, 0.05), [state], rtol=1e-11, atol=1e-13).y[0, -1]
        assert value == pytest.approx(state, abs=1e-9)
    params = {"lags": 59, "return_kernels": True, "random_state": 0}
    (X, y_positive, h), (_, y_negative, _) = (
        make_feedback_system(60, amplitude=a, **params) for a in (1e-2, -1e-2)
    )
    window = X[::-1, 0]
    assert (y_positive - y_negative)[-1] / 2 == pytest.approx(window @ h.h1, rel=1e-4)
    assert (y_positive + y_negative)[-1] / 2 == pytest.approx(window @ h.h2 @ window, rel=1e-4)


def test_make_feedback_system_deterministic_inputs():
    expected_sums = {"pulse": 0.5, "step": 180, "ramp": 90, "harmonic": 0}
    for kind, expected_sum in expected_sums.items():
        X, y = make_feedback_system(400, kind, amplitude=0.5)
        assert X.sum() == pytest.approx(expected_sum, abs=1e-9)
        assert_allclose(y[:40], 0, atol=1e-14)
    with pytest.raises(ValueError, match="unstable"):
        make_feedback_system(400, "step", amplitude=-2)
