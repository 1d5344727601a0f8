"""A small model of each class with its data, and a fast explainer of each class."""

from functools import cache

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from systems import make_peak_curves, make_quadratic_system

import sklearn_dynx as dynx

SHORT_TRAINING = {"n_init": 1, "max_iter": 8, "random_state": 0}
SMALL_MACHINE = {"hidden_layer_sizes": 3, "n_random_units": 32, "max_iter": 2, "random_state": 0}
X_SIGNALS, Y_SIGNALS = make_quadratic_system(240, noise=0.02)
X_SIGNALS["run"] = np.arange(240) // 60
CURVES, _, CAUSES = make_peak_curves(36, 16)
SIGNALS, LATE, HEIGHT = (
    (X_SIGNALS, Y_SIGNALS),
    (CURVES, CAUSES.center > 0.5),
    (CURVES, CAUSES.height),
)
MODELS = {
    "tdnn": (dynx.TDNNRegressor(2, 3, record_column="run", max_iter=5, random_state=0), *SIGNALS),
    "narx": (dynx.NARXRegressor(2, 1, 2, record_column="run", **SHORT_TRAINING), *SIGNALS),
    "reduced": (dynx.ReducedNARXRegressor(2, 1, record_column="run", **SHORT_TRAINING), *SIGNALS),
    "state space": (
        dynx.StateSpaceRegressor(2, 2, record_column="run", **SHORT_TRAINING),
        *SIGNALS,
    ),
    "forest": (
        make_pipeline(dynx.LagEmbedding(2, "run"), RandomForestClassifier(2, random_state=0)),
        X_SIGNALS,
        Y_SIGNALS > 1,
    ),
    "fpca": (make_pipeline(dynx.FunctionalPCA(3), Ridge()), *HEIGHT),
    "elastic": (make_pipeline(dynx.ElasticFPCA(2), Ridge()), *HEIGHT),
    "dense classifier": (dynx.DenseMachineClassifier(**SMALL_MACHINE), *LATE),
    "dense regressor": (dynx.DenseMachineRegressor(**SMALL_MACHINE), *HEIGHT),
    "time classifier": (dynx.TimeMachineClassifier(**SMALL_MACHINE), *LATE),
    "time regressor": (dynx.TimeMachineRegressor(**SMALL_MACHINE), *HEIGHT),
    "forecaster": (
        dynx.TimeMachineForecaster(2, max_iter=1, random_state=0),
        CURVES[:, :-2],
        CURVES[:, -2:],
    ),
    "language": (
        dynx.RecurrentLanguageModel(hidden_size=4, max_iter=1, random_state=0),
        ["ab", "b", "", "aab"] * 9,
        None,
    ),
}
EXPLAINERS = {
    "volterra": dynx.VolterraExplainer(2, lags=2),
    "shapley": dynx.ShapleyExplainer(2, n_permutations=4),
    "lime": dynx.LimeExplainer(40),
    "permutation": dynx.PermutationExplainer(2),
    "activations": dynx.ActivationExplainer(),
    "components": dynx.ComponentExplainer(2),
    "sensitivity": dynx.SensitivityExplainer(),
    "automaton": dynx.AutomatonExplainer(3, n_samples=300, max_iter=5),
}
MODEL_BY_EXPLAINER = {
    "components": "fpca",
    "sensitivity": "dense classifier",
    "automaton": "language",
}


@cache
def get_fitted_model(name):
    model, X, y = MODELS[name]
    return clone(model).fit(X, y)
