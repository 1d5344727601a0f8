import numpy as np
import pytest

from sklearn_dynx import TDNNRegressor, get_explainer
from sklearn_dynx.testing import parametrize_with_checks
from sklearn_dynx_occlusion import OcclusionExplainer


@parametrize_with_checks([OcclusionExplainer()])
def test_explainer_conformance(explainer, check):
    check(explainer)


def test_explain_recovers_delay():
    u = np.random.default_rng(0).normal(size=(100, 1))
    model = TDNNRegressor(5, ()).fit(u, np.roll(u, 3))
    assert get_explainer("occlusion").fit(model, u).explain().signature().idxmax() == "x0[t-3]"


def test_failed_fit_keeps_previous_state():
    u = np.random.default_rng(0).normal(size=(30, 1))
    model = TDNNRegressor(2, ()).fit(u, np.roll(u, 1))
    explainer = get_explainer("occlusion").fit(model, u).set_params(groups={"a": ["unknown"]})
    expected = dict(vars(explainer))
    with pytest.raises(ValueError, match="unknown"):
        explainer.fit(model, u)
    assert all(value is expected[key] for key, value in vars(explainer).items())
