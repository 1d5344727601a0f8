"""Score a model on a free run whose state is set from the warm-up rows."""

from collections.abc import Callable
from inspect import signature
from typing import Any, NamedTuple

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.metrics import get_scorer, make_scorer

from sklearn_dynx.adapters.lookup import get_model_tags
from sklearn_dynx.base._compat import RoutedScorer, get_scorer_definition
from sklearn_dynx.base.composition import (
    flatten_steps,
    iterate_estimators,
    join_steps,
)
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.columns import ColumnSchema
from sklearn_dynx.data.containers import get_index
from sklearn_dynx.data.signals import Signals, read_signals
from sklearn_dynx.data.targets import align_target
from sklearn_dynx.data.values import read_outputs


class SimulationResult(NamedTuple):
    """Simulated and measured outputs, as (n_times, n_outputs) in time order; the settled rows."""

    simulated: Array
    measured: Array
    rows: Array
    signals: Signals


def run_simulation(model: Any, X: Any, y: Any) -> SimulationResult:
    """Simulate a fitted signal model, with each record's state set from its warm-up outputs."""
    *transformers, final_step = flatten_steps(model)
    y = align_target(model, y, get_index(X))
    has_feedback = get_model_tags(final_step).has_feedback
    if has_feedback or isinstance(final_step, TransformedTargetRegressor):
        # `y_init` does not pass through meta-estimators, so the final step is called directly.
        model, X = final_step, join_steps(transformers).transform(X) if transformers else X
    if isinstance(model, TransformedTargetRegressor):
        measured = read_outputs(y, len(X))
        result = run_simulation(model.regressor_, X, model.transformer_.transform(measured))
        simulated = np.asarray(model.transformer_.inverse_transform(result.simulated))
        return result._replace(simulated=simulated, measured=result.signals.sort_rows(measured))

    estimators = iterate_estimators(join_steps(flatten_steps(model)))
    dynamic_steps = [step for step in estimators if hasattr(step, "warm_up_")] or [final_step]
    schema = ColumnSchema(getattr(dynamic_steps[0], "record_column", None))
    signals = read_signals(schema, X, reset=True, y=y)
    measured = signals.read_outputs(y)
    warm_up = max(getattr(step, "warm_up_", 0) for step in dynamic_steps)
    rows = signals.select_settled_rows(warm_up)
    predict_params = {}
    if has_feedback and warm_up and "y_init" in signature(model.predict).parameters:
        # For several records, `y_init` is all of y, of which the model reads the warm-up rows.
        y_init = measured[:warm_up] if len(signals.starts) == 1 else signals.restore_order(measured)
        y_init = y_init[:, 0] if np.ndim(y) == 1 else y_init
        if len(signals.starts) > 1 and get_index(X) is None and signals.index is not None:
            y_init = y  # Its index marks the records, which the pipeline has dropped from X.
        predict_params["y_init"] = y_init
    simulated = np.asarray(model.predict(X, **predict_params), float).reshape(len(signals), -1)
    if simulated.shape != measured.shape:
        y_count, output_count = measured.shape[1], simulated.shape[1]
        raise ValueError(f"y has {y_count} column(s), but the model has {output_count} output(s).")
    return SimulationResult(signals.sort_rows(simulated), measured, rows, signals)


class SimulationScorer(RoutedScorer):
    """The scorer that `simulation_scorer` returns. Its `function` is the metric."""

    def __init__(
        self, metric: Callable[..., float], sign: int, metric_params: dict[str, Any]
    ) -> None:
        super().__init__(metric)
        self.sign, self.metric_params = sign, metric_params

    def __call__(self, estimator: Any, X: Any, y: Any = None, **params: Any) -> float:
        """Score a free run. A `sample_weight` has a value for each row, warm-up included."""
        simulated, measured, rows, signals = run_simulation(estimator, X, y)
        if np.ndim(y) == 1:
            simulated, measured = simulated[:, 0], measured[:, 0]
        if (sample_weight := params.pop("sample_weight", None)) is not None:
            params["sample_weight"] = signals.read_weights(sample_weight)[rows]
        params = self.metric_params | params
        return self.sign * float(self.function(measured[rows], simulated[rows], **params))

    def to_sklearn_scorer(self) -> Any:
        """Return the scikit-learn scorer of the same metric."""
        return make_scorer(self.function, greater_is_better=self.sign > 0, **self.metric_params)

    def __repr__(self) -> str:
        return f"simulation_scorer({getattr(self.function, '__name__', self.function)})"


def simulation_scorer(
    metric: str | Callable[..., float] = "r2",
    *,
    greater_is_better: bool | None = None,
    **kwargs: Any,
) -> SimulationScorer:
    """Make a scorer that sets each record's state from its warm-up rows, and excludes them.

    A scikit-learn scorer such as `"r2"` calls only `predict(X)`, so a model with feedback starts
    at rest wherever the test fold begins.

    Parameters
    ----------
    metric : str or callable, default="r2"
        The name of a scikit-learn scorer, or `metric(y_true, y_pred, **kwargs)`.
    greater_is_better : bool, default=None
        If False, the score is the metric's negative. None is False for a function whose
        name ends in error, loss or deviance, and else True.
    **kwargs
        Passed to the metric.

    Returns
    -------
    scorer : callable
        For `scoring=`. It also takes pipelines, and models without feedback. It receives
        `sample_weight` as scikit-learn's scorers do, and has `set_score_request`.

    Examples
    --------
    >>> from sklearn_dynx import NARXRegressor
    >>> from sklearn_dynx.datasets import make_feedback_system
    >>> from sklearn_dynx.metrics import simulation_scorer
    >>> X, y = make_feedback_system(500, random_state=0)
    >>> model = NARXRegressor(1, 1, n_hidden=0).fit(X, y)
    >>> -0.01 < simulation_scorer("neg_root_mean_squared_error")(model, X, y) < 0
    True
    """
    scorer = get_scorer(metric)
    if definition := get_scorer_definition(scorer):
        metric_params = definition.metric_params | kwargs
        return SimulationScorer(definition.metric, definition.sign, metric_params)
    if greater_is_better is None:
        name = getattr(metric, "__name__", "")
        greater_is_better = not name.endswith(("error", "loss", "deviance"))
    return SimulationScorer(scorer, 1 if greater_is_better else -1, kwargs)
