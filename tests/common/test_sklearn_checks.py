from sklearn.linear_model import Ridge
from sklearn.utils.estimator_checks import parametrize_with_checks

import sklearn_dynx as dynx

ROWS_ARE_TIME_STEPS = {
    "check_methods_sample_order_invariance": "a row's output depends on the rows before it",
    "check_methods_subset_invariance": "a row's output depends on the rows before it",
}
REPEATS_CHANGE_THE_SIGNAL = {
    "check_sample_weight_equivalence_on_dense_data": "repeating or dropping a row changes the "
    "signal, and the amount of evidence that sets the weight decay"
}
ROWS_SET_THE_RANDOM_PART = {
    "check_sample_weight_equivalence_on_dense_data": "repeating a curve changes the random "
    "thresholds and the held-out curves"
}
ANY_LENGTH = "a history may have any length"
SMALL_MACHINE = {"hidden_layer_sizes": 3, "n_random_units": 64, "max_iter": 1}
SHORT_TRAINING = {"n_init": 1, "max_iter": 8}

ESTIMATORS = [
    (dynx.LagEmbedding(lags=1), ROWS_ARE_TIME_STEPS),
    (dynx.LagEmbedding(lags=0), {}),
    (dynx.TDNNRegressor(max_iter=5), REPEATS_CHANGE_THE_SIGNAL),
    (dynx.NARXRegressor(**SHORT_TRAINING), ROWS_ARE_TIME_STEPS | REPEATS_CHANGE_THE_SIGNAL),
    (dynx.ReducedNARXRegressor(**SHORT_TRAINING), ROWS_ARE_TIME_STEPS | REPEATS_CHANGE_THE_SIGNAL),
    (dynx.StateSpaceRegressor(**SHORT_TRAINING), ROWS_ARE_TIME_STEPS | REPEATS_CHANGE_THE_SIGNAL),
    (dynx.ExplainedModel(Ridge(), dynx.VolterraExplainer(1, "taylor")), {}),
    (dynx.FunctionalPCA(), {}),
    (dynx.ElasticAlignment(), {}),
    (dynx.ElasticFPCA(), {}),
    (dynx.DenseMachineClassifier(**SMALL_MACHINE), ROWS_SET_THE_RANDOM_PART),
    (dynx.DenseMachineRegressor(**SMALL_MACHINE), ROWS_SET_THE_RANDOM_PART),
    (dynx.TimeMachineClassifier(**SMALL_MACHINE), ROWS_SET_THE_RANDOM_PART),
    (dynx.TimeMachineRegressor(**SMALL_MACHINE), ROWS_SET_THE_RANDOM_PART),
    (dynx.TimeMachineForecaster(max_iter=1), {"check_n_features_in_after_fitting": ANY_LENGTH}),
    (dynx.ExplainedModel(Ridge(), dynx.ShapleyExplainer()), {}),
    (dynx.ExplainedModel(Ridge(), dynx.LimeExplainer(100)), {}),
    (dynx.ExplainedModel(Ridge(), dynx.PermutationExplainer()), {}),
]


def get_expected_failures(estimator):
    return next(failures for listed, failures in ESTIMATORS if repr(listed) == repr(estimator))


@parametrize_with_checks([e for e, _ in ESTIMATORS], expected_failed_checks=get_expected_failures)
def test_scikit_learn_checks(estimator, check):
    check(estimator)
