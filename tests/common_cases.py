"""Every estimator and explainer with its data. A new estimator joins by adding a `Case`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_regressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from systems import make_peak_curves, make_wiener_system

import sklearn_dynx as dynx


def make_signals(seed=0, n_columns=2):
    X, y = make_wiener_system(300, seed, noise=0.02, n_inputs=n_columns)
    X = np.round(8 * X)
    return X, y


def make_curves(seed=0, n_columns=12):
    X, _, causes = make_peak_curves(40, n_columns, seed)
    return np.round(50 * X), causes.height.to_numpy()


def make_classes(seed=0, n_columns=12):
    X, y = make_curves(seed, n_columns)
    return X, y > np.median(y)


@dataclass
class Case:
    name: str
    estimator: object
    make_data: Callable = make_signals
    compute_output: Callable = lambda fitted, X: fitted.predict(X)

    def fit_and_compute(self, X, y):
        return np.asarray(self.compute_output(clone(self.estimator).fit(X, y), X))


def compute_transform(fitted, X):
    return fitted.transform(X)


def compute_probabilities(fitted, X):
    return fitted.predict_proba(X)


def compute_attributions(fitted, X):
    return fitted.explain(X).values


def make_tdnn(**params):
    return dynx.TDNNRegressor(8, 3, **{"max_iter": 15, "random_state": 0} | params)


SHORT_TRAINING = {"n_init": 1, "max_iter": 24, "random_state": 0}
SMALL_MACHINE = {"hidden_layer_sizes": 3, "n_random_units": 64, "max_iter": 4, "random_state": 0}
CASES = [
    Case("fpca", dynx.FunctionalPCA(3), make_curves, compute_transform),
    Case("alignment", dynx.ElasticAlignment(), make_curves, compute_transform),
    Case("elastic", dynx.ElasticFPCA(3), make_curves, compute_transform),
    Case("dense-machine", dynx.DenseMachineRegressor(**SMALL_MACHINE), make_curves),
    Case("time-machine", dynx.TimeMachineRegressor(**SMALL_MACHINE), make_curves),
    Case("embedding", dynx.LagEmbedding(3), compute_output=compute_transform),
    Case("tdnn", make_tdnn()),
    Case("tdnn-adam", make_tdnn(solver="adam")),
    Case("narx", dynx.NARXRegressor(1, 2, 2, **SHORT_TRAINING)),
    Case("reduced", dynx.ReducedNARXRegressor(1, 2, **SHORT_TRAINING)),
    Case("state-space", dynx.StateSpaceRegressor(2, 2, **SHORT_TRAINING)),
    Case(
        "volterra",
        dynx.ExplainedModel(make_tdnn(), dynx.VolterraExplainer()),
        compute_output=lambda fitted, X: fitted.explain(X).predict(X),
    ),
    Case(
        "shapley",
        dynx.ExplainedModel(make_tdnn(), dynx.ShapleyExplainer(5)),
        compute_output=compute_attributions,
    ),
    Case(
        "lime",
        dynx.ExplainedModel(make_tdnn(), dynx.LimeExplainer(200)),
        compute_output=compute_attributions,
    ),
    Case(
        "permutation",
        dynx.ExplainedModel(make_tdnn(), dynx.PermutationExplainer(2)),
        compute_output=lambda fitted, X: fitted.explain(X, fitted.predict(X)).importances,
    ),
    Case(
        "activations",
        dynx.ExplainedModel(make_tdnn(), dynx.ActivationExplainer()),
        compute_output=lambda fitted, X: fitted.explain(X).layers[1].deviation,
    ),
    Case("forecaster", dynx.TimeMachineForecaster(2, max_iter=4, random_state=0), make_curves),
    Case(
        "dense-classes",
        dynx.DenseMachineClassifier(**SMALL_MACHINE),
        make_classes,
        compute_probabilities,
    ),
    Case(
        "time-classes",
        dynx.TimeMachineClassifier(**SMALL_MACHINE),
        make_classes,
        compute_probabilities,
    ),
    Case(
        "components",
        dynx.ExplainedModel(
            make_pipeline(dynx.FunctionalPCA(3), Ridge()), dynx.ComponentExplainer(2)
        ),
        make_curves,
        lambda fitted, X: fitted.explain(X, fitted.predict(X)).time_importance,
    ),
    Case(
        "sensitivity",
        dynx.ExplainedModel(
            dynx.TimeMachineRegressor(**SMALL_MACHINE), dynx.SensitivityExplainer()
        ),
        make_curves,
        compute_attributions,
    ),
]
EXPLAINERS = [case for case in CASES if isinstance(case.estimator, dynx.ExplainedModel)]
SIGNAL_MODELS = [case for case in CASES if case.name in ("tdnn", "narx", "reduced", "state-space")]
NETWORKS = [case for case in CASES if hasattr(case.estimator, "callbacks")]
REGRESSORS = [case for case in NETWORKS if is_regressor(case.estimator)]


def parametrize_cases(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def to_named_frame(X):
    return pd.DataFrame(X).add_prefix("c")
