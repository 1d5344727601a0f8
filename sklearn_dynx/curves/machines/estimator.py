"""The base classes of the machines that classify or regress curves."""

from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from scipy.special import softmax
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from sklearn_dynx.base._compat import Interval, StrOptions
from sklearn_dynx.base.fitting import atomic_fit, make_rng
from sklearn_dynx.base.layers import ActivationRecord
from sklearn_dynx.base.limits import MAX_WEIGHTS, check_limit
from sklearn_dynx.base.scaling import Scaling
from sklearn_dynx.base.types import Array
from sklearn_dynx.curves.machines.conversion import CurveModule, OutputHead, build_graph
from sklearn_dynx.curves.machines.readout import (
    RidgeReadout,
    expand_margins,
    fit_calibration,
    fit_ridge_readout,
)
from sklearn_dynx.data.alignment import align_outputs, align_rows
from sklearn_dynx.data.containers import to_float_array
from sklearn_dynx.data.curves import Curves, read_curves
from sklearn_dynx.data.fingerprint import compute_fingerprint
from sklearn_dynx.data.grids import fill_gaps
from sklearn_dynx.data.values import get_output_names, read_outputs, read_weights
from sklearn_dynx.graph.graph import Graph
from sklearn_dynx.training.batches import ArrayBatches
from sklearn_dynx.training.callbacks import make_early_stopping
from sklearn_dynx.training.estimator import check_layer_sizes
from sklearn_dynx.training.machines.activations import record_network_layers
from sklearn_dynx.training.machines.branches import Branch, MachineNetwork
from sklearn_dynx.training.machines.estimator import MachineModel
from sklearn_dynx.training.machines.protocols import MachineInputs
from sklearn_dynx.training.tensors import to_numpy
from sklearn_dynx.training.threads import limit_threads

# Adam's batch size on small sets, and the number of updates that sets its default epoch count.
DEFAULT_BATCH_SIZE = 32
DEFAULT_ADAM_STEPS = 3_000
# A smaller training set cannot spare curves for validation.
MIN_CURVES_FOR_VALIDATION = 10
# The prior mean of `trained_share_`, and the weight of that prior in validation curves.
PRIOR_TRAINED_SHARE, PRIOR_CURVE_COUNT = 0.15, 20

CLASS_WEIGHT_CONSTRAINTS = {"class_weight": [dict, StrOptions({"balanced"}), None]}


class RandomFeatures(NamedTuple):
    """Random branches, the group index of each of their features, and each group's prior share."""

    branches: list[Branch]
    groups: Array
    prior: Array


class CurveModel(MachineModel):
    """Base of the machines that map a whole curve to a class or to targets.

    The network has wide random branches, whose readout is a ridge regression, and one deep
    trained branch. Both are fitted to the targets by least squares, and blended with a weight
    that is estimated on validation curves.
    """

    n_random_units: int | str

    parameter_constraints: ClassVar = MachineModel.parameter_constraints | {
        "n_random_units": [Interval(Integral, 0, 2**16, closed="both"), StrOptions({"auto"})]
    }

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train the machine.

        Parameters
        ----------
        X : curves
            An array of shape (n_curves, n_times) or (n_curves, n_channels, n_times), a frame,
            a list of arrays, or scikit-fda's curves. NaN marks gaps and padding.
        y : array-like of shape (n_curves,), or (n_curves, n_outputs) for a regressor
            The labels or targets. Like the weights, they are aligned with X by index.
        sample_weight : array-like of shape (n_curves,), default=None
            The weight of each curve.

        Returns
        -------
        self : object
        """
        curves, self._fingerprint = read_curves(self, X, reset=True), compute_fingerprint(X)
        if y is None:
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
        y = align_rows(y, curves.row_labels)
        sample_weight = align_rows(sample_weight, curves.row_labels, "sample_weight")
        target, weight = self._encode_target(y, read_weights(sample_weight, len(curves.values)))
        rows, rng = np.flatnonzero(weight), make_rng(self.random_state)
        if len(rows) < 2:
            raise ValueError("X needs at least 2 curves of nonzero sample_weight; got 1 sample.")
        inputs = self._fit_input_scaling(curves, rows)
        target, weight, n_outputs = (
            target[rows],
            weight[rows] / weight[rows].mean(),
            target.shape[1],
        )
        sizes = check_layer_sizes(self.hidden_layer_sizes, allow_empty=False)
        n_weights = self._count_weights(sizes, *inputs.curves.shape[1:])
        check_limit("The number of weights", n_weights, MAX_WEIGHTS)
        n_units = self.n_random_units
        n_units = (2048 if len(rows) <= 3000 else 512) if isinstance(n_units, str) else n_units
        with limit_threads():
            features = self._draw_random_features(inputs, n_units, n_outputs, rng)
            ridge = self._fit_ridge(features, inputs, target, weight) if n_units else None
            branch = self._make_trained_branch(inputs, sizes, n_outputs, ridge, rng)
            validation_rows = self._train_branch(branch, inputs, target, weight, rng)
            rows = validation_rows if len(validation_rows) else np.arange(len(target))
            output = self._run_network(inputs.select_rows(rows))
        if ridge is None:
            self.trained_share_ = 1.0
            self._calibrate_output(output, target[rows], weight[rows])
        else:
            share = _estimate_trained_share(ridge, output, validation_rows, target, weight)
            self._add_random_branches(features.branches, ridge, share)
            self._calibrate_output(ridge.loo_predictions, target, weight)
        self.n_iter_ = len(self.net_.history)
        return self

    def standardize_inputs(self, X: Any) -> MachineInputs:
        """Validate X and return the input of the network."""
        return self._standardize_curves(self._read_new_curves(X))

    def record_activations(self, X: Any) -> ActivationRecord:
        """Return the values of each layer on X."""
        inputs = self.standardize_inputs(X)
        output = self.predict_standardized(inputs)
        return record_network_layers(self.module_, inputs, output, self.layout_)

    def to_torch(self) -> torch.nn.Module:
        """Return a module from flattened complete curves to predictions or class probabilities."""
        return CurveModule(self.module_, self._get_input_scaling(), self._get_output_head())

    def to_graph(self) -> Graph:
        """Return the graph of `to_torch`, for complete curves of the training length."""
        network, scaling = self.module_, self._get_input_scaling()
        return build_graph(network, scaling, self._get_output_head(), self._n_times)

    def _encode_target(self, y: Any, weight: Array) -> tuple[Array, Array]:
        """Return standardized targets of shape (n_curves, n_outputs), and the final weights."""
        raise NotImplementedError

    def _calibrate_output(self, output: Array, target: Array, weight: Array) -> None:
        """Fit the output head to held-out outputs. A regressor has nothing to fit."""

    def _get_output_head(self) -> OutputHead:
        raise NotImplementedError

    def _count_weights(self, hidden_sizes: tuple[int, ...], n_channels: int, n_times: int) -> int:
        raise NotImplementedError

    def _draw_random_features(
        self, inputs: MachineInputs, n_units: int, n_outputs: int, rng: np.random.Generator
    ) -> RandomFeatures:
        raise NotImplementedError

    def _make_trained_branch(
        self,
        inputs: MachineInputs,
        hidden_sizes: tuple[int, ...],
        n_outputs: int,
        ridge: RidgeReadout | None,
        rng: np.random.Generator,
    ) -> Branch:
        raise NotImplementedError

    def _read_new_curves(self, X: Any) -> Curves:
        check_is_fitted(self)
        return read_curves(self, X, reset=False, any_length=self._has_time_axis)

    def _standardize_curves(self, curves: Curves) -> MachineInputs:
        values = self._scaling.standardize(self._impute_curves(curves, slice(None)))
        return MachineInputs(values - self._center, curves.lengths)

    def _predict_for_score(self, X: Any, y: Any, sample_weight: Any) -> tuple[Array, Any, Any]:
        """Return the result of `predict_standardized`, and y and the weights aligned with it."""
        curves = self._read_new_curves(X)
        output = self.predict_standardized(self._standardize_curves(curves))
        sample_weight = align_rows(sample_weight, curves.row_labels, "sample_weight")
        return output, align_rows(y, curves.row_labels), sample_weight

    def _impute_curves(self, curves: Curves, rows: slice | Array) -> Array:
        """Return the curves at `rows`, with gaps interpolated and padding set to the last value."""
        n_times = int(curves.lengths[rows].max()) if self._has_time_axis else self._n_times
        values = curves.copy_values(rows, n_times)
        is_complete = curves.is_complete and n_times <= curves.values.shape[2]
        return values if is_complete else fill_gaps(values, np.arange(n_times))

    def _fit_input_scaling(self, curves: Curves, rows: Array) -> MachineInputs:
        """Standardize each channel. A dense machine also subtracts the mean curve."""
        lengths = curves.lengths[rows]
        self._n_times = int(lengths.max())
        values = self._impute_curves(curves, rows)
        is_valid = np.arange(self._n_times) < lengths[:, None]
        mean, scale = Scaling.from_values(values.transpose(0, 2, 1)[is_valid])
        self._scaling = Scaling(mean[:, None], scale[:, None])
        values = self._scaling.standardize(values)
        self._center = np.zeros(1) if self._has_time_axis else values.mean(axis=0)
        return MachineInputs(values - self._center, lengths)

    def _get_input_scaling(self) -> Scaling:
        """Return the channel scaling and the centering as one transform."""
        return Scaling(self._scaling.unstandardize(self._center), self._scaling.scale)

    def _get_displayed_signal(self, X: Any, inputs: MachineInputs) -> tuple[Array, dict[str, Any]]:
        layout, n_times = self.layout_, inputs.curves.shape[2]
        grid = layout.grid[:n_times] if len(layout.grid) >= n_times else np.arange(n_times)
        labels = {"grid": grid, "time_name": layout.time_name, "channels": layout.channels}
        return self._get_input_scaling().unstandardize(inputs.curves), labels

    @torch.no_grad()
    def _fit_ridge(
        self, features: RandomFeatures, inputs: MachineInputs, target: Array, weight: Array
    ) -> RidgeReadout:
        values, start = np.empty((len(target), len(features.groups))), 0
        for branch in features.branches:
            stop = start + len(branch.readout)
            for rows, batch in self._iterate_batches(inputs, branch.to(self.device).machine):
                values[rows, start:stop] = to_numpy(branch.compute_features(*batch))
            start = stop
        return fit_ridge_readout(values, features.groups, features.prior, target, weight)

    def _train_branch(
        self,
        branch: Branch,
        inputs: MachineInputs,
        target: Array,
        weight: Array,
        rng: np.random.Generator,
    ) -> Array:
        """Train the deep branch, and return the indices of the validation curves."""
        # Every fifth curve in the order of the targets gives a stratified split.
        order = np.lexsort([rng.random(len(target)), *target.T])
        validation_rows = order[min(2, len(order) - 1) :: max(5, len(order) // 1000)]
        if len(target) < MIN_CURVES_FOR_VALIDATION and not self._callbacks_need_validation():
            validation_rows = order[:0]
        train_rows = np.setdiff1d(order, validation_rows)
        batch_size, n_epochs, n_iter_no_change = 256, 40, 8
        if self.solver == "adam":
            batch_size, n_iter_no_change = DEFAULT_BATCH_SIZE * (1 + len(train_rows) // 4000), 30
            n_epochs = int(np.clip(DEFAULT_ADAM_STEPS * batch_size / len(train_rows), 5, 100))
        network = MachineNetwork(branch, self.smoothness, self.alpha / len(train_rows))
        network.intercept.data += torch.from_numpy(np.average(target, axis=0, weights=weight))
        columns = inputs._asdict() | {"weight": weight}
        validation, callbacks = None, []
        if len(validation_rows):
            validation = ArrayBatches(columns, target, validation_rows)
            callbacks = [make_early_stopping(n_iter_no_change, 1e-3)]
        self.net_ = self._make_net(
            network, self.solver, callbacks, lr=self.learning_rate, batch_size=batch_size
        )
        train = ArrayBatches(columns, target, train_rows)
        self.net_.fit_batches(train, validation, self.max_iter or n_epochs, rng)
        return validation_rows

    def _add_random_branches(
        self, branches: list[Branch], ridge: RidgeReadout, trained_share: float
    ) -> None:
        """Weight the trained readout by `trained_share`, and the ridge by the remainder."""
        network, self.trained_share_ = self.net_.module_, trained_share
        network.branches[0].readout.data *= trained_share
        network.intercept.data *= trained_share
        network.intercept.data += network.intercept.new_tensor(
            (1 - trained_share) * ridge.intercept
        )
        offsets = np.cumsum([len(branch.readout) for branch in branches])[:-1]
        for branch, weights in zip(branches, np.split(ridge.weights, offsets), strict=True):
            branch.readout.data += branch.readout.new_tensor((1 - trained_share) * weights)
        network.add_frozen_branches(branches)


def _estimate_trained_share(
    ridge: RidgeReadout, trained_output: Array, rows: Array, target: Array, weight: Array
) -> float:
    """Return the least-squares blend weight on the validation `rows`, shrunk to its prior."""
    if not len(rows):
        return 0.0
    residual = target - ridge.loo_predictions
    difference = trained_output - ridge.loo_predictions[rows]
    # The penalty scales with the ridge's error, so the data overrule it for a poor trained branch.
    penalty = PRIOR_CURVE_COUNT * np.mean(residual**2) * target.shape[1] + 1e-300
    covariance = weight[rows] @ np.sum(difference * residual[rows], axis=1)
    variance = weight[rows] @ np.sum(difference**2, axis=1)
    return float(np.clip((covariance + penalty * PRIOR_TRAINED_SHARE) / (variance + penalty), 0, 1))


def _check_labels_complete(y: Any) -> Any:
    """Return y, or raise if a label is missing."""
    # Without the object dtype, NumPy converts NaN in a list of strings to the string "nan".
    is_masked = np.ma.getmask(y) if np.ma.isMaskedArray(y) else False
    missing = np.argwhere(np.atleast_1d(pd.isna(np.asarray(y, dtype=object)) | is_masked))
    if len(missing):
        raise ValueError(
            f"y contains {len(missing)} missing label(s) (None, NaN or NA), the first at row "
            f"{missing[0, 0]}. Drop those curves or label them."
        )
    return y


class CurveClassifier(ClassifierMixin, CurveModel):
    """Base of the machines that classify."""

    class_weight: Any

    def predict_proba(self, X: Any) -> Array:
        """Return each class's probability, calibrated on held-out curves.

        Parameters
        ----------
        X : curves

        Returns
        -------
        probabilities : ndarray of shape (n_curves, n_classes)
        """
        return self.predict_standardized(self.standardize_inputs(X))

    def predict(self, X: Any) -> Array:
        """Return the most probable classes.

        Parameters
        ----------
        X : curves

        Returns
        -------
        labels : ndarray of shape (n_curves,)
        """
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(axis=1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy.

        Parameters
        ----------
        X : curves
        y : array-like of shape (n_curves,)
        sample_weight : array-like of shape (n_curves,), default=None

        Returns
        -------
        score : float
        """
        probabilities, y, sample_weight = self._predict_for_score(X, y, sample_weight)
        labels = self.classes_[probabilities.argmax(axis=1)]
        return accuracy_score(_check_labels_complete(y), labels, sample_weight=sample_weight)

    def _encode_target(self, y: Any, weight: Array) -> tuple[Array, Array]:
        y = column_or_1d(_check_labels_complete(y), warn=True)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        read_outputs(labels, len(weight))
        weight = weight * compute_sample_weight(self.class_weight, y)
        if len(np.unique(labels[weight > 0])) < 2:
            raise ValueError(f"y has only one class, {y[weight.argmax()]}; a classifier needs two.")
        target = 2 * np.eye(len(self.classes_))[labels] - 1
        return target[:, 1:] if len(self.classes_) == 2 else target, weight

    def _calibrate_output(self, output: Array, target: Array, weight: Array) -> None:
        labels = expand_margins(target).argmax(axis=1)
        self._inverse_temperature, self._logit_offsets = fit_calibration(output, labels, weight)

    def _get_output_head(self) -> OutputHead:
        margins = expand_margins(np.eye(len(self.module_.intercept)))
        return OutputHead(self._inverse_temperature * margins, self._logit_offsets, True)

    def _transform_output(self, output: Array) -> Array:
        logits = self._inverse_temperature * expand_margins(output) + self._logit_offsets
        return softmax(logits, axis=1)

    def _compute_output_weights(self, output: Array) -> Array:
        """Select the margin of the predicted class over the second most probable class."""
        probabilities, n_outputs = self._transform_output(output), output.shape[1]
        if n_outputs == 1:
            return np.where(probabilities[:, 1:] > 0.5, 1.0, -1.0)
        ranks = probabilities.argsort(axis=1).argsort(axis=1)
        return 1.0 * (ranks == n_outputs - 1) - (ranks == n_outputs - 2)


class CurveRegressor(MultiOutputMixin, RegressorMixin, CurveModel):
    """Base of the machines that regress."""

    def predict(self, X: Any) -> Array:
        """Predict the targets.

        Parameters
        ----------
        X : curves

        Returns
        -------
        y : ndarray of shape (n_curves,) or (n_curves, n_outputs)
        """
        y = self.predict_standardized(self.standardize_inputs(X))
        return y[:, 0] if self._is_output_1d else y

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², averaged over the outputs.

        Parameters
        ----------
        X : curves
        y : array-like of shape (n_curves,) or (n_curves, n_outputs)
            Its rows are aligned with X by index, and its columns with the outputs by name.
        sample_weight : array-like of shape (n_curves,), default=None

        Returns
        -------
        score : float
        """
        predictions, y, sample_weight = self._predict_for_score(X, y, sample_weight)
        target = to_float_array(align_outputs(y, self.output_names_))
        return r2_score(target, predictions, sample_weight=sample_weight)

    def _encode_target(self, y: Any, weight: Array) -> tuple[Array, Array]:
        target = read_outputs(to_float_array(y), len(weight))
        self.output_names_ = get_output_names(y, target.shape[1])
        self._is_output_1d = np.asarray(y).ndim == 1
        self._output_scaling = Scaling.from_values(target[weight > 0], weight[weight > 0])
        return self._output_scaling.standardize(target), weight

    def _get_output_head(self) -> OutputHead:
        return OutputHead(np.diag(self._output_scaling.scale), self._output_scaling.mean, False)

    def _transform_output(self, output: Array) -> Array:
        return self._output_scaling.unstandardize(output)
