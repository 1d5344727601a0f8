"""The convolutional and time machines."""

from typing import Any, ClassVar

import numpy as np
import torch

from sklearn_dynx.base.types import Seed
from sklearn_dynx.curves.machines.estimator import (
    CLASS_WEIGHT_CONSTRAINTS,
    CurveClassifier,
    CurveModel,
    CurveRegressor,
    RandomFeatures,
)
from sklearn_dynx.curves.machines.readout import RidgeReadout
from sklearn_dynx.training.machines.branches import N_POOLS, Branch, TimeBranch
from sklearn_dynx.training.machines.estimator import CONVOLUTION_CONSTRAINTS
from sklearn_dynx.training.machines.network import Machine
from sklearn_dynx.training.machines.protocols import MachineInputs

# Each random filter is a permutation of MiniRocket's zero-sum kernel.
RANDOM_KERNEL = [2.0] * 3 + [-1.0] * 6
MAX_RANDOM_DILATIONS = 16
MAX_THRESHOLD_CURVES = 32
# A random unit is nearly a step function, so its mean is the fraction of time above its threshold.
RANDOM_UNIT_GAIN = 30.0
# The prior share of each pool, and the factor on it for filters of the first differences.
POOL_PRIOR, DIFFERENCE_PRIOR = np.array([1.0, 0.3, 0.2, 0.2]), 0.4


class TimeMachine(CurveModel):
    """Base of the machines that convolve the curve."""

    parameter_constraints: ClassVar = CurveModel.parameter_constraints | CONVOLUTION_CONSTRAINTS

    def _count_weights(self, hidden_sizes: tuple[int, ...], n_channels: int, n_times: int) -> int:
        return sum(hidden_sizes) * (sum(hidden_sizes) + n_channels) * self.n_taps

    def _draw_random_features(
        self, inputs: MachineInputs, n_units: int, n_outputs: int, rng: np.random.Generator
    ) -> RandomFeatures:
        """Draw one-layer machines at many dilations, as MiniRocket does."""
        curves, n_taps = inputs.curves, len(RANDOM_KERNEL)
        n_dilations = min(MAX_RANDOM_DILATIONS, -(-n_units // 16))
        max_dilation = max((np.quantile(inputs.lengths, 0.75) - 1) / (n_taps - 1), 1)
        dilations = np.geomspace(1, max_dilation, n_dilations).astype(int).tolist()
        scale = float(np.sqrt(np.mean(np.diff(curves, prepend=curves[..., :1]) ** 2))) or 1.0
        branches: list[Branch] = []
        groups = [np.empty(0, dtype=int)]
        for index, dilation in enumerate(dilations):
            for difference_order in (0, 1):
                sizes = [curves.shape[1], -(-n_units // (2 * n_dilations))]
                pad_with_edge = (index + difference_order) % 2 == 1
                machine = Machine(sizes, rng, n_taps, [dilation], pad_with_edge=pad_with_edge)
                branches.append(TimeBranch(machine, n_outputs, scale if difference_order else None))
                rows = rng.permutation(len(curves))[:MAX_THRESHOLD_CURVES]
                _draw_filters(branches[-1], inputs.select_rows(rows), rng)
                groups.append((N_POOLS * difference_order + np.arange(N_POOLS)).repeat(sizes[1]))
        prior = np.append(POOL_PRIOR, DIFFERENCE_PRIOR * POOL_PRIOR)
        return RandomFeatures(branches, np.concatenate(groups), prior)

    def _make_trained_branch(
        self,
        inputs: MachineInputs,
        hidden_sizes: tuple[int, ...],
        n_outputs: int,
        ridge: RidgeReadout | None,
        rng: np.random.Generator,
    ) -> Branch:
        layer_sizes = [inputs.curves.shape[1], *hidden_sizes]
        machine = self._make_time_machine(layer_sizes, self._n_times, rng)
        return TimeBranch(machine, n_outputs, pools_input=True)


@torch.no_grad()
def _draw_filters(branch: Branch, sample: MachineInputs, rng: np.random.Generator) -> None:
    """Give each unit a zero-sum filter on a few channels, and a threshold drawn from `sample`."""
    weight, bias = branch.machine.weights[0].data, branch.machine.bias.data
    n_units, n_channels, _ = weight.shape
    taps = rng.permuted(np.broadcast_to(RANDOM_KERNEL, weight.shape), axis=2)
    n_active_channels = np.floor((min(n_channels, 8) + 1) ** rng.random((n_units, 1)))
    taps *= (rng.random((n_units, n_channels)).argsort(axis=1) < n_active_channels)[..., None]
    weight[:] = torch.from_numpy(taps)
    y = branch.machine(branch.transform_input(torch.from_numpy(sample.curves))).numpy()
    rows = rng.integers(len(sample.curves), size=n_units)
    thresholds = y[np.arange(n_units), rng.integers(sample.lengths[rows]), rows]
    std = y[:, np.arange(y.shape[1])[:, None] < sample.lengths].std(axis=1)
    gain = RANDOM_UNIT_GAIN / np.where(std > 1e-9, std, np.inf)
    weight *= torch.from_numpy(gain)[:, None, None]
    # The jitter keeps each training curve from lying exactly on a threshold.
    bias -= torch.from_numpy(gain * thresholds + rng.standard_normal(n_units))


class TimeMachineClassifier(TimeMachine, CurveClassifier):
    """Classify curves with a time machine (Garavaglia 2023).

    Its units are causal convolutions, pooled over the length of each curve. It detects a
    pattern at any position, and accepts curves of unequal lengths.

    Parameters
    ----------
    hidden_layer_sizes : int or tuple of int, default=(16, 16, 16)
        The sizes of the trained layers. Each reads the input and every earlier layer.
    n_taps : int, default=3
        The kernel size of their causal convolutions.
    time_block : "auto", int or None, default="auto"
        Taps of this lag or longer read every layer, later ones too, which makes the machine
        recurrent. "auto" is a quarter of the longest curve. None is the convolutional machine.
    dilation : "auto" or int, default="auto"
        The distance between taps. "auto" grows from 1 in the first layer until the last
        layer's taps span a quarter of the longest curve.
    n_random_units : "auto" or int, default="auto"
        The number of units that keep their random weights. "auto" is 2,048, or 512 for
        over 3,000 curves. With 0, the machine has only the trained layers.
    activation : {"logistic", "tanh", "relu"}, default="tanh"
        σ of the trained layers. The random units are logistic.
    smoothness : float, default=0.0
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
    >>> from sklearn_dynx import TimeMachineClassifier
    >>> from sklearn_dynx.datasets import make_signatures
    >>> X, y = make_signatures(150, 50, random_state=0)
    >>> model = TimeMachineClassifier(max_iter=5, random_state=0).fit(X[:100], y[:100, 1])
    >>> model.score(X[100:], y[100:, 1]) > 0.9
    True
    """

    parameter_constraints: ClassVar = TimeMachine.parameter_constraints | CLASS_WEIGHT_CONSTRAINTS

    def __init__(
        self,
        hidden_layer_sizes: tuple[int, ...] | int = (16, 16, 16),
        n_taps: int = 3,
        time_block: int | str | None = "auto",
        dilation: int | str = "auto",
        *,
        n_random_units: int | str = "auto",
        activation: str = "tanh",
        smoothness: float = 0.0,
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
        self.n_taps = n_taps
        self.time_block = time_block
        self.dilation = dilation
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


class TimeMachineRegressor(TimeMachine, CurveRegressor):
    """Predict continuous targets from curves with a time machine (Garavaglia 2023).

    Its units are causal convolutions, pooled over the length of each curve. It detects a
    pattern at any position, and accepts curves of unequal lengths.

    Parameters
    ----------
    hidden_layer_sizes : int or tuple of int, default=(16, 16, 16)
        The sizes of the trained layers. Each reads the input and every earlier layer.
    n_taps : int, default=3
        The kernel size of their causal convolutions.
    time_block : "auto", int or None, default="auto"
        Taps of this lag or longer read every layer, later ones too, which makes the machine
        recurrent. "auto" is a quarter of the longest curve. None is the convolutional machine.
    dilation : "auto" or int, default="auto"
        The distance between taps. "auto" grows from 1 in the first layer until the last
        layer's taps span a quarter of the longest curve.
    n_random_units : "auto" or int, default="auto"
        The number of units that keep their random weights. "auto" is 2,048, or 512 for
        over 3,000 curves. With 0, the machine has only the trained layers.
    activation : {"logistic", "tanh", "relu"}, default="tanh"
        σ of the trained layers. The random units are logistic.
    smoothness : float, default=0.0
        λ in the penalty `λ Σ (w[t] - w[t-1])²` along the trained weights' time axis.
    alpha : float, default=0.01
        The L2 penalty on the trained weights, relative to the sum of squared errors.
    solver : {"adam", "lbfgs"}, default="adam"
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
    >>> from sklearn_dynx import TimeMachineRegressor
    >>> from sklearn_dynx.datasets import make_signatures
    >>> X, y = make_signatures(150, 50, random_state=0)
    >>> model = TimeMachineRegressor(max_iter=5, random_state=0).fit(X[:100], y[:100, 2])
    >>> model.score(X[100:], y[100:, 2]) > 0.9
    True
    """

    def __init__(
        self,
        hidden_layer_sizes: tuple[int, ...] | int = (16, 16, 16),
        n_taps: int = 3,
        time_block: int | str | None = "auto",
        dilation: int | str = "auto",
        *,
        n_random_units: int | str = "auto",
        activation: str = "tanh",
        smoothness: float = 0.0,
        alpha: float = 0.01,
        solver: str = "adam",
        learning_rate: float = 0.01,
        max_iter: int | None = None,
        callbacks: list[Any] | None = None,
        device: str = "cpu",
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.n_taps = n_taps
        self.time_block = time_block
        self.dilation = dilation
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
