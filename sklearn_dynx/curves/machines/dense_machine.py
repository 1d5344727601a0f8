"""The dense machines."""

from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.base import is_classifier

from sklearn_dynx.base.types import Array, Seed
from sklearn_dynx.curves.decomposition.principal_axes import PrincipalAxes
from sklearn_dynx.curves.machines.estimator import (
    CLASS_WEIGHT_CONSTRAINTS,
    CurveClassifier,
    CurveModel,
    CurveRegressor,
    RandomFeatures,
)
from sklearn_dynx.curves.machines.readout import RidgeReadout
from sklearn_dynx.training.machines.branches import Branch, DenseBranch
from sklearn_dynx.training.machines.network import Machine
from sklearn_dynx.training.machines.protocols import MachineInputs

MAX_PRINCIPAL_AXES = 256
# Each group of random units reads the curves whitened down to one fraction of the largest
# variance. Low-variance directions hold signal in spectra, and noise in noisy curves.
VARIANCE_FLOORS = np.array([10.0, 1e-1, 1e-3, 1e-5, 1e-7])
FLOOR_PRIOR = np.array([1.0, 0.5, 0.1, 0.05, 0.05])
# The standard deviations of the pre-activations: nearly linear units, and saturating ones.
UNIT_GAINS = (0.3, 3.0)
# Half of a classifier's random units read a wavelet, whose width is a fraction of the curve.
# They are steep, which suits classes and not smooth targets.
WAVELET_WIDTHS = (0.01, 0.03, 0.1)
WAVELET_GAIN, WAVELET_PRIOR = 6.0, 2.0
MAX_THRESHOLD_CURVES = 200


class DenseMachine(CurveModel):
    """Base of the machines whose input layer is the whole curve."""

    _has_time_axis = False

    def _count_weights(self, hidden_sizes: tuple[int, ...], n_channels: int, n_times: int) -> int:
        return sum(hidden_sizes) * (sum(hidden_sizes) // 2 + n_channels * n_times)

    def _compute_whitening_gains(self, floor: float) -> Array:
        """Return the gain on each principal axis, normalized to a total variance of 1."""
        gains = 1 / np.sqrt(self._variances + floor * self._variances[0] + 1e-30)
        return gains / (np.sqrt(self._variances @ gains**2) or np.inf)

    def _draw_random_features(
        self, inputs: MachineInputs, n_units: int, n_outputs: int, rng: np.random.Generator
    ) -> RandomFeatures:
        flat = inputs.curves.reshape(len(inputs.curves), -1)
        principal = PrincipalAxes.from_blocks([flat], flat.shape, None)
        self._axes = axes = principal.axes[:MAX_PRINCIPAL_AXES].copy()
        self._variances = principal.variances[:MAX_PRINCIPAL_AXES]
        n_wavelets = n_units // 6 * is_classifier(self)
        n_global_units = n_units - len(WAVELET_WIDTHS) * n_wavelets
        size = -(-n_global_units // (len(VARIANCE_FLOORS) * len(UNIT_GAINS)))
        branches: list[Branch] = []
        for floor in VARIANCE_FLOORS if n_units else ():
            whitening_gains = self._compute_whitening_gains(floor)
            for gain in UNIT_GAINS:
                machine = Machine([len(axes), size], rng)
                machine.weights[0].data *= gain * np.sqrt(len(axes))
                machine.bias.data += torch.from_numpy(max(gain, 1.0) * rng.standard_normal(size))
                branches.append(DenseBranch(machine, n_outputs, axes, whitening_gains, None))
        widths = WAVELET_WIDTHS if n_wavelets else ()
        for width in widths:
            branches.append(_draw_wavelet_branch(inputs.curves, width, n_wavelets, n_outputs, rng))
        groups = np.arange(len(branches)).repeat([branch.machine.n_units for branch in branches])
        prior = np.append(FLOOR_PRIOR.repeat(len(UNIT_GAINS)), [WAVELET_PRIOR] * len(widths))
        return RandomFeatures(branches, groups, prior)

    def _make_trained_branch(
        self,
        inputs: MachineInputs,
        hidden_sizes: tuple[int, ...],
        n_outputs: int,
        ridge: RidgeReadout | None,
        rng: np.random.Generator,
    ) -> Branch:
        """Whiten the input with the variance floor that has the largest share in `ridge`."""
        shares = FLOOR_PRIOR
        if ridge is not None:
            n_groups = len(VARIANCE_FLOORS) * len(UNIT_GAINS)
            shares = ridge.group_shares[:n_groups].reshape(-1, len(UNIT_GAINS)).sum(axis=1)
        gains = 3 * self._compute_whitening_gains(VARIANCE_FLOORS[shares.argmax()])
        machine = Machine([inputs.curves[0].size, *hidden_sizes], rng, activation=self.activation)
        for weight in machine.weights:
            weight.data[:, : machine.n_inputs] *= np.sqrt(weight.shape[1]) / 3
        return DenseBranch(machine, n_outputs, self._axes, gains, inputs.curves.shape[1])


def _draw_wavelet_branch(
    curves: Array, width: float, n_units: int, n_outputs: int, rng: np.random.Generator
) -> DenseBranch:
    """Draw units that each compare one Gabor wavelet's response with that of a random curve."""
    _, n_channels, n_times = curves.shape
    parameters = rng.uniform(0, [n_times - 1, 2.5, 2 * np.pi], (n_units, 3))
    centers, frequencies, phases = parameters.T[..., None]
    offsets = (np.arange(n_times) - centers) / max(width * n_times, 0.7)
    wavelets = np.exp(-(offsets**2) / 2) * np.cos(frequencies * offsets + phases)
    filters, units = np.zeros((n_units, n_channels, n_times)), np.arange(n_units)
    filters[units, units % n_channels] = wavelets
    sample = curves[rng.permutation(len(curves))[:MAX_THRESHOLD_CURVES]]
    responses = np.tensordot(sample, filters, ((1, 2), (1, 2)))
    # The floor limits the gain where the curves hardly differ.
    gains = WAVELET_GAIN / (np.hypot(responses.std(axis=0), 0.01 * responses.std()) + 1e-9)
    machine = Machine([n_units, n_units], rng)
    machine.weights[0].data[..., 0] = torch.eye(n_units)
    thresholds = responses[rng.integers(len(sample), size=n_units), units]
    machine.bias.data -= torch.from_numpy(gains * thresholds)
    return DenseBranch(machine, n_outputs, filters.reshape(n_units, -1), gains, None)


class DenseMachineClassifier(DenseMachine, CurveClassifier):
    """Classify curves with a dense parametric machine (Garavaglia 2023).

    Each point has separate weights, so it suits aligned curves. A short curve is padded with
    its last value, and points past the longest training curve are ignored.

    Parameters
    ----------
    hidden_layer_sizes : int or tuple of int, default=(16, 16, 16)
        The sizes of the trained layers. Each reads the input and every earlier layer.
    n_random_units : "auto" or int, default="auto"
        The number of units that keep their random weights. "auto" is 2,048, or 512 for
        over 3,000 curves. With 0, the machine has only the trained layers.
    activation : {"logistic", "tanh", "relu"}, default="logistic"
        σ of the trained layers. The random units are logistic.
    smoothness : float, default=0.001
        λ in the penalty `λ Σ (w[t] - w[t-1])²` along the trained weights' time axis.
    alpha : float, default=0.01
        The L2 penalty on the trained weights, relative to the sum of squared errors.
    solver : {"adam", "lbfgs"}, default="adam"
    learning_rate : float, default=0.01
        Adam's step size.
    max_iter : int, default=None
        The maximum number of epochs. None is 100 for Adam (fewer on large sets), and 40 of
        20 steps for L-BFGS. A fifth of the curves is held out for early stopping.
    class_weight : dict, "balanced" or None, default=None
        The weight of each class.
    callbacks : list, default=None
        skorch callbacks.
    device : str, default="cpu"
        The torch device.
    random_state : int, RandomState or None, default=None
        Seeds the weights, the validation split and the batch order.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    trained_share_ : float
        The weight of the trained layers in the output; the random units have the remainder.
    n_iter_ : int
        The number of epochs run.
    net_ : skorch.NeuralNet
        The net that trained `module_`.

    Examples
    --------
    >>> from sklearn_dynx import DenseMachineClassifier
    >>> from sklearn_dynx.datasets import make_signatures
    >>> X, y = make_signatures(150, 50, random_state=0)
    >>> model = DenseMachineClassifier(max_iter=5, random_state=0).fit(X[:100], y[:100, 1])
    >>> model.score(X[100:], y[100:, 1]) > 0.9
    True
    """

    parameter_constraints: ClassVar = DenseMachine.parameter_constraints | CLASS_WEIGHT_CONSTRAINTS

    def __init__(
        self,
        hidden_layer_sizes: tuple[int, ...] | int = (16, 16, 16),
        *,
        n_random_units: int | str = "auto",
        activation: str = "logistic",
        smoothness: float = 0.001,
        alpha: float = 0.01,
        solver: str = "adam",
        learning_rate: float = 0.01,
        max_iter: int | None = None,
        class_weight: Any = None,
        callbacks: list[Any] | None = None,
        device: str = "cpu",
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.n_random_units = n_random_units
        self.activation = activation
        self.smoothness = smoothness
        self.alpha = alpha
        self.solver = solver
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.class_weight = class_weight
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose


class DenseMachineRegressor(DenseMachine, CurveRegressor):
    """Predict continuous targets from curves with a dense parametric machine (Garavaglia 2023).

    Each point has separate weights, so it suits spectra. A short curve is padded with its
    last value, and points past the longest training curve are ignored.

    Parameters
    ----------
    hidden_layer_sizes : int or tuple of int, default=(16, 16, 16)
        The sizes of the trained layers. Each reads the input and every earlier layer.
    n_random_units : "auto" or int, default="auto"
        The number of units that keep their random weights. "auto" is 2,048, or 512 for
        over 3,000 curves. With 0, the machine has only the trained layers.
    activation : {"logistic", "tanh", "relu"}, default="logistic"
        σ of the trained layers. The random units are logistic.
    smoothness : float, default=0.0
        λ in the penalty `λ Σ (w[t] - w[t-1])²` along the trained weights' time axis.
    alpha : float, default=0.001
        The L2 penalty on the trained weights, relative to the sum of squared errors.
    solver : {"adam", "lbfgs"}, default="lbfgs"
    learning_rate : float, default=0.01
        Adam's step size.
    max_iter : int, default=None
        The maximum number of epochs. None is 100 for Adam (fewer on large sets), and 40 of
        20 steps for L-BFGS. A fifth of the curves is held out for early stopping.
    callbacks : list, default=None
        skorch callbacks.
    device : str, default="cpu"
        The torch device.
    random_state : int, RandomState or None, default=None
        Seeds the weights, the validation split and the batch order.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    trained_share_ : float
        The weight of the trained layers in the output; the random units have the remainder.
    n_iter_ : int
        The number of epochs run.
    net_ : skorch.NeuralNet
        The net that trained `module_`.

    Examples
    --------
    >>> from sklearn_dynx import DenseMachineRegressor
    >>> from sklearn_dynx.datasets import make_signatures
    >>> X, y = make_signatures(150, 50, random_state=0)
    >>> model = DenseMachineRegressor(max_iter=5, random_state=0).fit(X[:100], y[:100, 2])
    >>> model.score(X[100:], y[100:, 2]) > 0.9
    True
    """

    def __init__(
        self,
        hidden_layer_sizes: tuple[int, ...] | int = (16, 16, 16),
        *,
        n_random_units: int | str = "auto",
        activation: str = "logistic",
        smoothness: float = 0.0,
        alpha: float = 0.001,
        solver: str = "lbfgs",
        learning_rate: float = 0.01,
        max_iter: int | None = None,
        callbacks: list[Any] | None = None,
        device: str = "cpu",
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.n_random_units = n_random_units
        self.activation = activation
        self.smoothness = smoothness
        self.alpha = alpha
        self.solver = solver
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose
