"""The HTML report."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from systems import make_peak_curves, make_quadratic_system

import sklearn_dynx as dynx


class FailingExplainer(dynx.LimeExplainer):
    def explain(self, X=None, y=None):
        raise RuntimeError("<i>failure</i>")


def test_report_includes_all_explainers_and_escapes_names(tmp_path):
    X, y = make_quadratic_system(200)
    X.columns, y = ["<script>", "$x_1$"], pd.Series(y, name="$\\bad{$ <script>")
    model = dynx.TDNNRegressor(2, 3, max_iter=9, random_state=0).fit(X, y)
    page = dynx.report(model, X, y, tmp_path / "page.html")
    text = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert not page.failures
    assert list(page.explanations) == list(dynx.list_explainers(model))
    assert text.count("<img") == text.count("How far to trust") + 1 == len(page.explanations) + 1
    assert "&lt;script&gt;" in text
    assert "training data" in text
    assert not re.search(r"<script|https?://", text + page._repr_html_())


def test_report_isolates_failing_explainer():
    X, y = make_quadratic_system(100)
    model = Ridge().fit(X, y)
    page = dynx.report(model, X, y, explainers={"first": FailingExplainer(), "second": "shapley"})
    assert page.failures == {"first": "RuntimeError: <i>failure</i>"}
    assert page.html.index("&lt;i&gt;failure") < page.html.index("Exact Shapley values")
    with pytest.raises(ValueError, match="unseen at fit time"):
        dynx.report(model, X.rename(columns={"a": "c"}), y)


def test_report_states_regression_error():
    X = np.arange(8.0)[:, None]
    model = Ridge(0).fit(X[:4], 2 * X[:4, 0])
    # The errors are ±3, and the variance of y is 21 + 9 - 6.
    page = dynx.report(model, X, 2 * X[:, 0] + np.tile([3, -3], 4), explainers=["shapley"])
    assert "On 8 rows, R² is 0.625; the RMSE of y is 3." in page.html


def test_report_on_curves_with_and_without_y():
    X, _, causes = make_peak_curves()
    y = np.where(causes.center > 0.5, "$late$", "<early>")
    model = make_pipeline(dynx.FunctionalPCA(3), LogisticRegression()).fit(X, y)
    assert "the accuracy is" in dynx.report(model, X, y, explainers=["components"]).html
    page = dynx.report(model, X)
    assert not page.failures
    assert "require y: permutation, components" in page.html


def test_report_on_sequences():
    X = ["ab", "", "abb"] * 10
    model = dynx.RecurrentLanguageModel(hidden_size=4, max_iter=1).fit(X)
    explainers = ["activations", dynx.AutomatonExplainer(3, n_samples=300, max_iter=5)]
    page = dynx.report(model, X, explainers=explainers)
    assert not page.failures
    assert "perplexity" in page.html
