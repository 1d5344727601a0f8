"""The time machine that forecasts."""

from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted

from sklearn_dynx.base._compat import Interval, StrOptions
from sklearn_dynx.base.fitting import atomic_fit, make_rng
from sklearn_dynx.base.layers import ActivationRecord, LayerActivations
from sklearn_dynx.base.limits import MAX_WEIGHTS, check_limit, split_into_blocks
from sklearn_dynx.base.tags import ModelTags
from sklearn_dynx.base.types import Array, Seed
from sklearn_dynx.data.series import SeriesLayout, read_training_series
from sklearn_dynx.forecasting import baselines
from sklearn_dynx.forecasting.combination import N_FOLDS, TrainingWindows, fit_combination
from sklearn_dynx.forecasting.seasonality import find_periods
from sklearn_dynx.training.batches import ArrayBatches
from sklearn_dynx.training.callbacks import make_early_stopping
from sklearn_dynx.training.estimator import check_layer_sizes
from sklearn_dynx.training.machines.activations import record_branch_layers
from sklearn_dynx.training.machines.branches import MachineNetwork, StepwiseBranch
from sklearn_dynx.training.machines.estimator import CONVOLUTION_CONSTRAINTS, MachineModel
from sklearn_dynx.training.machines.protocols import MachineInputs
from sklearn_dynx.training.threads import limit_threads

# These bound the cost of `fit`: the number of windows, and their future and past values in total.
MAX_WINDOWS = 4_000
MAX_TARGET_VALUES = 2**19
MAX_HISTORY_VALUES = 2**24
MAX_RECORDED_STEPS = 2**16


class TimeMachineForecaster(MachineModel):
    """Forecast series with a time machine (Garavaglia 2023), including unseen series.

    Each history is standardized and extrapolated by baseline forecasts: seasonal profiles,
    levels and trends. A machine runs along the horizon with those as its input channels. It is
    initialized as their best linear combination, and its hidden units are kept only if they
    reduce the validation error. Each training window is weighted by the inverse of its error,
    which bounds the influence of outliers. Forecasts of a nonnegative series are clipped at zero.

    Parameters
    ----------
    horizon : int, default=1
        The number of steps to forecast.
    periods : "auto" or list of float, default="auto"
        The seasonal periods, in steps. "auto" finds up to three.
    hidden_layer_sizes : int or tuple of int, default=(8, 8, 8)
        The sizes of the layers. Each reads the channels and every earlier layer.
    n_taps, time_block, dilation, activation, smoothness, alpha, solver, learning_rate
        As in `TimeMachineRegressor`, with the horizon as the curve.
    max_iter : int, default=None
        The maximum number of epochs; None is 40.
    callbacks : list, default=None
        skorch callbacks.
    device : str, default="cpu"
        The torch device.
    random_state : int, RandomState or None, default=None
        Seeds the training windows, the weights and the batch order.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    periods_ : list of float
    memory_ : int
        The number of past values that a forecast depends on.
    n_iter_ : int
    net_ : skorch.NeuralNet

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_dynx import TimeMachineForecaster
    >>> week = np.array([5.0, 5, 5, 5, 6, 9, 8])
    >>> model = TimeMachineForecaster(3, random_state=0).fit([np.tile(week, 20)])
    >>> model.periods_
    [7.0]
    >>> print(model.predict([100 * np.tile(week, 9)[:-3]]).round())
    [[600. 900. 800.]]
    """

    layout_: SeriesLayout

    model_tags = ModelTags("curves", is_forecaster=True, is_expensive=True)
    parameter_constraints: ClassVar = (
        MachineModel.parameter_constraints
        | CONVOLUTION_CONSTRAINTS
        | {
            "horizon": [Interval(Integral, 1, None, closed="left")],
            "periods": ["array-like", Interval(Real, 2, None, closed="left"), StrOptions({"auto"})],
        }
    )

    def __init__(
        self,
        horizon: int = 1,
        periods: Any = "auto",
        *,
        hidden_layer_sizes: tuple[int, ...] | int = (8, 8, 8),
        n_taps: int = 3,
        time_block: int | str | None = "auto",
        dilation: int | str = "auto",
        activation: str = "tanh",
        smoothness: float = 0.0,
        alpha: float = 0.001,
        solver: str = "adam",
        learning_rate: float = 0.002,
        max_iter: int | None = None,
        callbacks: list[Any] | None = None,
        device: str = "cpu",
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self.horizon = horizon
        self.periods = periods
        self.hidden_layer_sizes = hidden_layer_sizes
        self.n_taps = n_taps
        self.time_block = time_block
        self.dilation = dilation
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

    @atomic_fit
    def fit(self, X: Any, y: Any = None) -> Self:
        """Train on windows of the series.

        Parameters
        ----------
        X : array-like of shape (n_series, n_times), list of series, or dated frame
            A series in each row. NaN is a missing value, at the end too; give series that
            end at different times as a list. A frame with dates in its index or in a column has
            a series in each other column. Dates are sorted, and absent ones are missing values.
        y : None
            Ignored.

        Returns
        -------
        self : TimeMachineForecaster
        """
        series = self._read_series(X, 2 * self.horizon, reset=True)
        rng = make_rng(self.random_state)
        if isinstance(self.periods, str):
            periods = find_periods(series)
        else:
            periods = sorted(np.ravel(self.periods).astype(float).tolist())
        if not all(2 <= period <= series.shape[1] for period in periods):
            raise ValueError(
                f"periods must be from 2 to the length of the series, {series.shape[1]}; "
                f"got {self.periods}."
            )
        shortest, longest = min(periods, default=8), max(periods, default=0)
        self.periods_, self.memory_ = (
            periods,
            int(max(30 * shortest, 8 * longest, 8 * self.horizon)),
        )
        sizes = check_layer_sizes(self.hidden_layer_sizes, allow_empty=False)
        self._longest_run_before_negative = max(map(_find_longest_run_before_negative, series))
        prior = baselines.get_prior_weights(periods)
        n_weights = sum(sizes) * (sum(sizes) + len(prior)) * self.n_taps
        check_limit("The number of weights", n_weights, MAX_WEIGHTS)
        with limit_threads():
            windows = self._sample_windows(series, rng)
            channel_weights, weight = fit_combination(windows, prior)
            branch = StepwiseBranch(
                self._make_time_machine([len(prior), *sizes], self.horizon, rng)
            )
            branch.readout.data[: len(prior), 0] = torch.from_numpy(channel_weights)
            self._train_branch(branch, windows, weight, rng)
        self.n_iter_ = len(self.net_.history)
        return self

    def predict(self, X: Any) -> Array:
        """Forecast what follows each series.

        Parameters
        ----------
        X : array-like of shape (n_series, n_times), list of series, or dated frame
            Histories of any scale, and of any length from the horizon up. Dates must have the
            sampling step seen in `fit`.

        Returns
        -------
        forecast : ndarray of shape (n_series, horizon)
            In the order of X or, if its columns are the series seen in `fit`, in their order there.
        """
        return self._forecast_series(self._read_series(X, self.horizon))

    def score(self, X: Any, y: Any = None) -> float:
        """Return 1 minus the median, over the series, of the MSE over the history's variance.

        Parameters
        ----------
        X : array-like of shape (n_series, n_times), list of series, or dated frame
        y : array-like of shape (n_series, horizon), default=None
            The values that follow X; it may be 1-D for one series or a horizon of 1. By default
            the last `horizon` values of X are forecast from the earlier ones. Dates and names of
            series are matched with those of X.

        Returns
        -------
        score : float
            Constant histories are excluded.
        """
        if y is not None:
            history = self._read_series(X, self.horizon)
            future = self.layout_.read_future(X, y, self.horizon)
        else:
            history, future = np.hsplit(self._read_series(X, 2 * self.horizon), [-self.horizon])
        errors = np.ma.masked_invalid((self._forecast_series(history) - future) ** 2).mean(axis=1)
        variances = baselines.compute_mean_and_std(history)[1][:, 0] ** 2
        return float(1 - np.ma.median(np.ma.divide(errors, variances)))

    def standardize_inputs(self, X: Any) -> MachineInputs:
        """Validate X and return the input of the network: the baseline forecasts."""
        return self._compute_inputs(self._read_series(X, self.horizon))[0]

    def encode_future(self, X: Any, y: Any) -> Array:
        """Return y, the values that follow X, in the units of `predict_standardized`."""
        _, mean, std = self._compute_inputs(self._read_series(X, self.horizon))
        future = self.layout_.read_future(X, y, self.horizon)
        return np.nan_to_num((future - mean) / np.where(std > 0, std, np.inf))

    def record_activations(self, X: Any) -> ActivationRecord:
        """Return the values of each layer over the horizon, for the first series of X."""
        rows = slice(MAX_RECORDED_STEPS // self.horizon + 1)
        inputs = self.standardize_inputs(X).select_rows(rows)
        mask = np.ones((self.horizon, len(inputs.curves)), dtype=bool)
        branch, names = self.module_.branches[0], baselines.get_channel_names(self.periods_)
        layers, readouts = record_branch_layers(branch, inputs.curves, mask, names)
        output = self.predict_standardized(inputs).T.reshape(-1, 1)
        layers.append(LayerActivations("output", "identity", output, readouts, ["forecast"]))
        steps = np.nonzero(mask)[0] + 1
        return ActivationRecord(layers, steps, "steps ahead", np.arange(len(output)), output)

    def _read_series(self, X: Any, min_length: int, reset: bool = False) -> Array:
        """Validate X. One series needs `min_length` values in `fit`, and all do afterwards."""
        if not reset:
            check_is_fitted(self)
        series = read_training_series(self, X) if reset else self.layout_.read_history(X)
        lengths = series.shape[1] - np.argmax(np.isfinite(series), axis=1)
        if (length := lengths.max() if reset else lengths.min()) < min_length:
            raise ValueError(
                f"The history is too short for a horizon of {self.horizon}: a series has "
                f"{length} feature(s) (time steps), and needs {min_length}. X has a series in "
                "each row; transpose it if they are columns."
            )
        return series

    def _compute_inputs(self, history: Array) -> tuple[MachineInputs, Array, Array]:
        """Return the baseline forecasts, and each history's mean and standard deviation."""
        recent = history[:, -self.memory_ :].copy()
        # A series with no value in the last `memory_` steps is forecast as its overall mean.
        is_empty = np.isnan(recent).all(axis=1)
        recent[is_empty] = baselines.compute_mean_and_std(history[is_empty])[0]
        mean, std = baselines.compute_mean_and_std(recent)
        standardized = (recent - mean) / np.where(std > 0, std, 1)
        channels = baselines.compute_baseline_forecasts(standardized, self.periods_, self.horizon)
        return MachineInputs(channels, np.full(len(channels), self.horizon)), mean, std

    def _forecast_series(self, history: Array) -> Array:
        forecast = np.empty((len(history), self.horizon))
        for rows in split_into_blocks(len(history), self.memory_):
            inputs, mean, std = self._compute_inputs(history[rows])
            forecast[rows] = mean + std * self.predict_standardized(inputs)
        return np.maximum(forecast, 0, out=forecast, where=self._is_nonnegative(history)[:, None])

    def _is_nonnegative(self, history: Array) -> Array:
        """Return True for each series whose history shows that it is bounded below by zero.

        A history without negative values may be a short sample of a signed series. It counts
        if it has repeated zeros, or is over twice as long as any run in the training data that
        ended in a negative value. If the training data has no negative value, it always counts.
        """
        is_long = np.sum(history >= 0, axis=1) > 2 * self._longest_run_before_negative
        return ~np.any(history < 0, axis=1) & (is_long | (np.sum(history == 0, axis=1) > 1))

    def _sample_windows(self, series: Array, rng: np.random.Generator) -> TrainingWindows:
        """Sample forecast origins uniformly from those that have enough history."""
        horizon, n_times = self.horizon, series.shape[1]
        max_history = n_times - horizon - np.argmax(np.isfinite(series), axis=1)
        preferred_history = max(2 * max(self.periods_, default=0), horizon)
        min_history = np.maximum(np.minimum(preferred_history, max_history / 2), 1).astype(int)
        origin_counts = np.maximum(max_history - min_history + 1, 0)
        n_origins, offsets = origin_counts.sum(), np.cumsum(origin_counts)
        n_windows = min(
            n_origins,
            int(16 * n_origins / horizon) + 16,
            MAX_WINDOWS,
            max(MAX_TARGET_VALUES // horizon, 50),
            max(MAX_HISTORY_VALUES // min(self.memory_, n_times), 200),
        )
        sampled = np.sort(rng.choice(n_origins, n_windows, replace=False))
        series_indices = np.searchsorted(offsets, sampled, side="right")
        origins = n_times - horizon - (offsets[series_indices] - 1 - sampled)
        n_past, blocks = min(self.memory_, int(origins.max())), []
        for rows in split_into_blocks(n_windows, n_past + horizon):
            times = origins[rows, None] + np.arange(-n_past, horizon)
            values = series[series_indices[rows, None], np.maximum(times, 0)]
            history, future = np.hsplit(np.where(times >= 0, values, np.nan), [n_past])
            inputs, mean, std = self._compute_inputs(history)
            blocks.append((inputs.curves, (future - mean) / np.where(std > 0, std, np.nan)))
        channels, target = map(np.concatenate, zip(*blocks, strict=True))
        # Split by origin: contemporaneous series are correlated, so a split by series would leak.
        folds = np.argsort(np.argsort(-origins, kind="stable")) * N_FOLDS // n_windows
        n_independent = min(np.ceil(origin_counts / horizon).sum(), n_windows)
        return TrainingWindows(np.nan_to_num(channels), target, folds, n_independent)

    def _train_branch(
        self,
        branch: StepwiseBranch,
        windows: TrainingWindows,
        weight: Array,
        rng: np.random.Generator,
    ) -> None:
        """Train the machine. Restore the linear readout unless the validation error falls."""
        channels, target, folds, n_independent = windows
        validation_rows, target = np.flatnonzero(folds == 0), np.nan_to_num(target)
        train_rows = np.flatnonzero(folds) if folds.any() else validation_rows
        network = MachineNetwork(branch, self.smoothness, self.alpha / n_independent)
        linear_readout, callbacks = branch.readout.detach().clone(), [make_early_stopping(6, 1e-3)]
        batch_size = int(np.clip(4096 // self.horizon, 8, 128))
        self.net_ = self._make_net(
            network, self.solver, callbacks, lr=self.learning_rate, batch_size=batch_size
        )
        inputs = MachineInputs(channels, np.full(len(channels), self.horizon))

        def compute_validation_error() -> float:
            forecast = self.predict_standardized(inputs.select_rows(validation_rows))
            return float(
                np.sum(weight[validation_rows] * (forecast - target[validation_rows]) ** 2)
            )

        linear_error, columns = compute_validation_error(), inputs._asdict() | {"weight": weight}
        train = ArrayBatches(columns, target[..., None], train_rows)
        validation = ArrayBatches(columns, target[..., None], validation_rows)
        self.net_.fit_batches(train, validation, self.max_iter or 40, rng)
        if not compute_validation_error() < linear_error * (1 - 0.5 / np.sqrt(n_independent)):
            branch.readout.data.copy_(linear_readout)
            network.intercept.data.zero_()

    def _transform_output(self, output: Array) -> Array:
        return output[..., 0]

    def _get_displayed_signal(self, X: Any, inputs: MachineInputs) -> tuple[Array, dict[str, Any]]:
        steps = np.arange(1, self.horizon + 1)
        labels = {"grid": steps, "time_name": "steps ahead", "channels": ["forecast"]}
        return self.predict(X)[:, None], labels


def _find_longest_run_before_negative(series: Array) -> int:
    """Return the length of the longest run of nonnegative values that a negative value ends."""
    negative_indices = np.flatnonzero(series[np.isfinite(series)] < 0)
    return int(np.diff(negative_indices, prepend=-1).max(initial=1)) - 1
