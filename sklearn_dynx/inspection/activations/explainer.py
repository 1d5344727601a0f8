"""The activation explainer."""

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted

from sklearn_dynx.adapters.lookup import get_model_tags, get_protocol
from sklearn_dynx.base.composition import find_final_estimator
from sklearn_dynx.base.explainer import BaseExplainer
from sklearn_dynx.base.fitting import atomic_fit
from sklearn_dynx.base.layers import ActivationRecord
from sklearn_dynx.base.protocols import DifferentiableModel, LayeredModel
from sklearn_dynx.base.scaling import Scaling
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.containers import get_column_labels
from sklearn_dynx.data.targets import encode_target, get_target_names
from sklearn_dynx.inspection.activations.recording import record_layers
from sklearn_dynx.inspection.activations.result import Activations, LayerView
from sklearn_dynx.inspection.inputs import RowLabels, align_input, check_curve_model_determinism
from sklearn_dynx.inspection.view import ModelView

MAX_TIME_BINS = 60
N_VALUE_BINS = 40
# Outside these ranges, a unit's slope is less than a twentieth of its maximum.
RESPONSIVE_RANGES = {"tanh": (-0.975, 0.975), "logistic": (0.0125, 0.9875), "relu": (0.0, np.inf)}
# A unit is dead below this share of the input of every later layer.
MIN_INFLUENCE = 1e-3
# A unit is saturated if it is outside its responsive range on more than this fraction of samples.
MAX_FLAT_FRACTION = 0.9


class ActivationExplainer(BaseExplainer):
    """Show a network's layers: their values over time, their weights and the training loss.

    It supports our networks, scikit-learn's MLPs and any `DifferentiableModel`, also as the last
    step of a pipeline.

    Attributes
    ----------
    activations_ : Activations
        The result on the X given to `fit`.

    Examples
    --------
    >>> from sklearn_dynx import ActivationExplainer, TDNNRegressor
    >>> from sklearn_dynx.datasets import make_feedback_system
    >>> X, y = make_feedback_system(600, random_state=0)
    >>> model = TDNNRegressor(20, 3, random_state=0).fit(X, y)
    >>> activations = ActivationExplainer().fit(model, X).explain()
    >>> [layer.name for layer in activations.layers]
    ['input', 'hidden 1', 'output']
    """

    parameter_constraints: ClassVar[dict[str, list[Any]]] = {}

    @classmethod
    def why_unsupported(cls, model: Any) -> str | None:
        """Return why `model` cannot be explained, or None if it can."""
        estimator = find_final_estimator(model).estimator
        if get_protocol(estimator, LayeredModel) or get_protocol(estimator, DifferentiableModel):
            return None
        return "it needs one of our networks, an MLP or a torch module as the last step"

    @atomic_fit
    def fit(self, model: Any, X: Any, y: Any = None) -> Self:
        """Record the network's layers on X.

        Parameters
        ----------
        model : fitted estimator
            It is not modified.
        X : array-like
            Typical inputs.
        y : array-like, default=None
            Only its column names are used, to align the y of `score`.

        Returns
        -------
        self : ActivationExplainer
        """
        self.check_model(model)
        self._model, self._final = model, find_final_estimator(model)
        X = align_input(model, X)
        self._labels, self._target_names = get_column_labels(X), get_target_names(y)
        is_layered = get_protocol(self._final.estimator, LayeredModel)
        self._view = None if is_layered else ModelView(model, X)
        if is_layered and self._final.steps:
            check_curve_model_determinism(model, X)
        record = self._record_layers(X)
        self.activations_ = self._summarize_layers(record)
        self._is_live = np.concatenate([~layer.dead for layer in self.activations_.layers[:-1]])
        rows, features = self._compute_row_features(record)
        self._readout = make_pipeline(StandardScaler(), Ridge(1e-8 * len(rows), solver="svd"))
        self._readout.fit(features, record.output[rows])
        return self

    def explain(self, X: Any = None, y: Any = None) -> Activations:
        """Return the summary of each layer.

        Parameters
        ----------
        X : array-like, default=None
            The inputs to run; by default those given to `fit`.
        y : None
            Ignored.

        Returns
        -------
        activations : Activations
        """
        check_is_fitted(self)
        return self.activations_ if X is None else self._summarize_layers(self._record_layers(X))

    def score(self, X: Any, y: Any = None) -> float:
        """Return the R² of a linear readout of the units that are not dead.

        The readout is fitted in `fit`, to the model's output.

        Parameters
        ----------
        X : array-like
            Held-out inputs.
        y : array-like, default=None
            The measured outputs to compare with; by default the model's output.

        Returns
        -------
        score : float
        """
        check_is_fitted(self)
        X = align_input(self._model, X, self._labels)
        record, estimator = self._record_layers(X), self._final.estimator
        rows, features = self._compute_row_features(record)
        if y is not None and get_model_tags(estimator).is_forecaster:
            future = estimator.encode_future(self._final.transform_input(X), y)
            y = future[: len(rows) // future.shape[1]].T.ravel()
        y = RowLabels.from_input(self._model, X).read_target(self._model, y, self._target_names)
        target = record.output if y is None else encode_target(self._model, y, record.output.shape)
        return float(r2_score(target[rows], self._readout.predict(features)))

    def _record_layers(self, X: Any) -> ActivationRecord:
        X = align_input(self._model, X, self._labels)
        if self._view is not None and (record := record_layers(self._view, X)):
            return record
        # The earlier steps cannot be folded into the network, so record it on its own input.
        X, estimator = self._final.transform_input(X), self._final.estimator
        if layered := get_protocol(estimator, LayeredModel):
            record = layered.record_activations(X)
        else:
            record = record_layers(ModelView(estimator, X), X)
        if record is None:
            raise ValueError(f"The layers of this {type(estimator).__name__} cannot be read.")
        return record._replace(output=self._final.inverse_transform_output(record.output))

    def _compute_row_features(self, record: ActivationRecord) -> tuple[Array, Array]:
        """Return the output rows, and the mean of each live unit over the samples of each."""
        values = np.hstack([layer.values for layer in record.layers[:-1]])[:, self._is_live]
        means = pd.DataFrame(values).assign(constant=1.0).groupby(record.rows).mean()
        return means.index.to_numpy(), means.to_numpy()

    def _summarize_layers(self, record: ActivationRecord) -> Activations:
        deviations = [
            np.where(np.ptp(layer.values, axis=0) > 0, layer.values.std(axis=0), 0)
            for layer in record.layers
        ]
        weights, influences = _scale_weights(record, deviations)
        n_bins = min(MAX_TIME_BINS, max(len(record.time) // 10, 1), len(np.unique(record.time)))
        time_edges, summaries = np.histogram_bin_edges(record.time, n_bins), []
        for index, (name, activation, values, _, unit_names) in enumerate(record.layers):
            is_hidden = 0 < index < len(record.layers) - 1
            low, high = RESPONSIVE_RANGES.get(activation, (-np.inf, np.inf))
            flat_fraction = np.mean((values <= low) | (values >= high), axis=0)
            is_standardized = not is_hidden and values.shape[1] > 1
            plotted = Scaling.from_values(values).standardize(values) if is_standardized else values
            times = np.repeat(record.time, values.shape[1])[: plotted.size]
            edges = [time_edges, np.histogram_bin_edges(plotted, N_VALUE_BINS)]
            counts, _, value_edges = np.histogram2d(times, plotted.ravel(), edges)
            summary = LayerView(
                name=name,
                activation=activation,
                units=unit_names or [str(unit) for unit in range(values.shape[1])],
                histogram=counts,
                levels=value_edges,
                standardized=is_standardized,
                weights=weights[index],
                mean=values.mean(axis=0),
                deviation=deviations[index],
                flat_share=flat_fraction,
                saturated=(flat_fraction > MAX_FLAT_FRACTION) & (activation != "relu"),
                dead=is_hidden & (influences[index] < MIN_INFLUENCE),
            )
            summaries.append(summary)
        losses = np.array(getattr(self._final.estimator, "loss_curve_", []), dtype=float)
        return Activations(summaries, time_edges, record.time_name, losses, len(record.time))


def _scale_weights(
    record: ActivationRecord, deviations: list[Array]
) -> tuple[list[dict[int, Array]], list[Array]]:
    """Return the weights times their sources' deviations, and each unit's influence.

    The influence is the unit's largest share of the norm of the weights into any layer.
    """
    weights = [
        {source: weight * deviations[source][:, None] for source, weight in layer.weights.items()}
        for layer in record.layers
    ]
    weights[-1] = {s: w / np.maximum(deviations[-1], 1e-300) for s, w in weights[-1].items()}
    influences = [np.zeros(len(deviation)) for deviation in deviations]
    for incoming in weights:
        total_norm = np.sqrt(sum(np.sum(weight**2) for weight in incoming.values()))
        for source, weight in incoming.items():
            share = np.linalg.norm(weight, axis=1) / max(total_norm, 1e-300)
            influences[source] = np.maximum(influences[source], share)
    return weights, influences
