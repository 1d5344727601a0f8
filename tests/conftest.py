import matplotlib
import pytest
from hypothesis import settings

from sklearn_dynx import TDNNRegressor
from sklearn_dynx.datasets import make_feedback_system

matplotlib.use("agg")
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")


@pytest.fixture(scope="session")
def trained_feedback_system():
    """The paper's system, a network trained on it, and its true kernels."""
    X, y, kernels = make_feedback_system(6000, return_kernels=True, random_state=0)
    return X, y, TDNNRegressor(lags=50, random_state=0).fit(X, y), kernels
