"""The sensitivity explainer."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sklearn_dynx.adapters.lookup import get_model_tags
from sklearn_dynx.base.composition import find_final_estimator
from sklearn_dynx.base.explainer import BaseExplainer
from sklearn_dynx.base.fitting import atomic_fit
from sklearn_dynx.base.protocols import implements_protocol
from sklearn_dynx.base.types import Array
from sklearn_dynx.curves.machines.sensitivity_map import SensitivityMap
from sklearn_dynx.data.curves import CurveLayout
from sklearn_dynx.data.feature_groups import FeatureGroups
from sklearn_dynx.data.targets import encode_target
from sklearn_dynx.inspection.deletion import compute_deletion_gain
from sklearn_dynx.inspection.inputs import RowLabels, align_input, check_curve_model_determinism
from sklearn_dynx.training.machines.protocols import MachineInputs, SensitivityModel

MAX_SCORED_CURVES = 100
N_DELETION_SEGMENTS = 20


class SensitivityExplainer(BaseExplainer):
    """Show where a parametric machine's prediction is sensitive, by unit and time.

    It weights the sensitivity `ρ = σ′(y)` of Garavaglia (2023) by the back-propagated output.

    Parameters
    ----------
    weighted : bool, default=True
        Whether to multiply ρ by the back-propagated output. The product is the derivative,
        with respect to each unit's y, of the predicted class's margin over the second most
        probable class, or of the mean standardized target. With False the result is ρ, which
        shows where the machine is responsive, not what determines its prediction.

    Attributes
    ----------
    usual_ : ndarray of shape (2, n_channels, n_times)
        The mean and the variance of the standardized curves given to `fit`.

    Examples
    --------
    >>> from sklearn_dynx import SensitivityExplainer, TimeMachineClassifier
    >>> from sklearn_dynx.datasets import make_signatures
    >>> X, y = make_signatures(40, 50, random_state=0)
    >>> model = TimeMachineClassifier((4, 4), n_random_units=0, max_iter=5).fit(X, y[:, 0])
    >>> SensitivityExplainer().fit(model, X).explain().values.shape
    (40, 8, 50)
    """

    parameter_constraints: ClassVar = {"weighted": ["boolean"]}

    def __init__(self, weighted: bool = True) -> None:
        self.weighted = weighted

    @classmethod
    def why_unsupported(cls, model: Any) -> str | None:
        """Return why `model` cannot be explained, or None if it can."""
        if implements_protocol(find_final_estimator(model).estimator, SensitivityModel):
            return None
        return "it needs a parametric machine as the last step"

    @atomic_fit
    def fit(self, model: Any, X: Any, y: Any = None) -> Self:
        """Store the model and the curves. `explain` computes the sensitivities.

        Parameters
        ----------
        model : fitted machine, or a pipeline that ends in one
            It is not modified.
        X : curves
        y : None
            Ignored.

        Returns
        -------
        self : SensitivityExplainer
        """
        self.check_model(model)
        X = align_input(model, X)
        self._model, self._final, self._X = model, find_final_estimator(model), X
        if self._final.steps:
            check_curve_model_determinism(model, X)
        curves = self._final.estimator.standardize_inputs(self._final.transform_input(X)).curves
        self.usual_ = np.stack([curves.mean(axis=0), curves.var(axis=0)])
        return self

    def explain(self, X: Any = None, y: Any = None) -> SensitivityMap:
        """Return the sensitivity of every unit on every curve.

        Parameters
        ----------
        X : curves, default=None
            By default those given to `fit`.
        y : None
            Ignored.

        Returns
        -------
        map : SensitivityMap
        """
        check_is_fitted(self)
        X = self._final.transform_input(self._X if X is None else align_input(self._model, X))
        fields = self._final.estimator.compute_sensitivity(X, self._get_moments())
        return SensitivityMap(**fields, weighted=bool(self.weighted))

    def score(self, X: Any, y: Any = None) -> float:
        """Return the skill lost by deleting the most sensitive segments, minus that for the least.

        Parameters
        ----------
        X : curves
            Held-out curves, of which at most 100 are used.
        y : array-like, default=None
            The measured targets to score against; by default the model's output.

        Returns
        -------
        score : float
            From -1 to 1; a random map gets 0.
        """
        check_is_fitted(self)
        labels = RowLabels.from_input(self._model, X)
        machine, X = self._final.estimator, self._final.transform_input(align_input(self._model, X))
        inputs = machine.standardize_inputs(X)
        target = self._final.inverse_transform_output(machine.predict_standardized(inputs))
        if y is not None and get_model_tags(machine).is_forecaster:
            target = machine.encode_future(X, y)
        elif y is not None:
            target = encode_target(self._model, labels.align(y), target.shape)
        rows = np.random.default_rng(0).permutation(len(target))[:MAX_SCORED_CURVES]
        inputs, (n_channels, n_times) = inputs.select_rows(rows), inputs.curves.shape[1:]
        layout = CurveLayout(np.arange(n_times), [""])
        segments = FeatureGroups.from_segments(layout, N_DELETION_SEGMENTS)
        # The last column holds the length, in a group that is never deleted.
        table = np.column_stack([inputs.curves.reshape(len(rows), -1), inputs.lengths])
        column_groups = np.append(np.tile(segments.owner, n_channels), len(segments))

        def predict_rows(table: Array) -> Array:
            curves = table[:, :-1].reshape(-1, n_channels, n_times)
            output = machine.predict_standardized(MachineInputs(curves, table[:, -1].astype(int)))
            return self._final.inverse_transform_output(output)

        profile = machine.compute_sensitivity_profile(inputs, self._get_moments())
        importances, n_draws = segments.compute_mean_values(profile), 2 * MAX_SCORED_CURVES
        return compute_deletion_gain(
            predict_rows, column_groups, table, target[rows], importances, n_draws
        )

    def _get_moments(self) -> Array | None:
        return self.usual_ if self.weighted else None
