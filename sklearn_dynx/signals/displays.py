"""Validation plots of a fitted signal model: the simulation and the residual correlations."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sklearn_dynx.base.plotting import create_subplots, escape_label, get_color
from sklearn_dynx.base.scaling import Scaling
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.alignment import align_outputs, align_rows
from sklearn_dynx.data.columns import ColumnSchema, find_index
from sklearn_dynx.data.containers import get_index
from sklearn_dynx.data.signals import read_signals
from sklearn_dynx.data.targets import align_target
from sklearn_dynx.data.values import get_output_names, read_outputs
from sklearn_dynx.signals.scoring import run_simulation

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The 99.5% quantile of the standard normal distribution, for two-sided 99% bounds.
NORMAL_QUANTILE = 2.5758


def _get_axes(ax: Any, count: int, panel_height: float = 2.2) -> list[Axes]:
    if ax is None:
        return create_subplots(count, 1, (8.5, 1.0 + panel_height * count))
    axes = list(np.ravel(ax))
    if len(axes) != count:
        raise ValueError(f"ax must contain {count} axes, got {len(axes)}.")
    return axes


def _add_error_axes(ax: Axes) -> Axes:
    """Give the lowest third of `ax` to new axes that share its x axis, and return them."""
    label = f"error of {id(ax)}"
    for sibling in ax.figure.axes:
        # A second display on `ax` uses the error axes of the first.
        if sibling.get_label() == label:
            return sibling
    if (spec := ax.get_subplotspec()) is None:
        left, bottom, width, height = ax.get_position().bounds
        ax.set_position((left, bottom + 0.35 * height, width, 0.65 * height))
        return ax.figure.add_axes((left, bottom, width, 0.3 * height), sharex=ax, label=label)
    grid = spec.subgridspec(2, 1, height_ratios=(2, 1))
    ax.set_subplotspec(grid[0])
    return ax.figure.add_subplot(grid[1], sharex=ax, label=label)


class SimulationDisplay:
    """Simulated against measured outputs, for each output, with the error on axes below.

    Parameters
    ----------
    measured, simulated : ndarray of shape (n_times, n_outputs)
    rows : ndarray of int
        The scored rows. The others are warm-up rows, whose simulation is not drawn.
    names : list of str
        The name of each output.

    Attributes
    ----------
    rmse : ndarray of shape (n_outputs,)
        The root mean squared error.
    axes_, ax_, figure_
        All axes (those of the outputs, then those of the errors), the first, and their figure.

    Examples
    --------
    >>> from sklearn_dynx import NARXRegressor
    >>> from sklearn_dynx.datasets import make_feedback_system
    >>> from sklearn_dynx.metrics import SimulationDisplay
    >>> X, y = make_feedback_system(400, random_state=0)
    >>> model = NARXRegressor(1, 1, n_hidden=0).fit(X, y)
    >>> bool(SimulationDisplay.from_estimator(model, X, y).rmse[0] < 0.01)
    True
    """

    def __init__(self, measured: Array, simulated: Array, rows: Array, names: list[str]) -> None:
        self.measured, self.simulated, self.rows, self.names = measured, simulated, rows, names
        self.rmse = np.sqrt(np.mean((measured - simulated)[rows] ** 2, axis=0))

    @classmethod
    def from_estimator(cls, estimator: Any, X: Any, y: Any, *, ax: Any = None) -> Self:
        """Simulate a fitted model from each record's warm-up rows, and plot it."""
        y = align_target(estimator, y, get_index(X))
        simulated, measured, rows, _ = run_simulation(estimator, X, y)
        return cls(measured, simulated, rows, get_output_names(y, measured.shape[1])).plot(ax)

    @classmethod
    def from_predictions(cls, y_true: Any, y_pred: Any, *, ax: Any = None) -> Self:
        """Plot outputs that are already simulated."""
        measured = read_outputs(y_true, None, "y_true")
        names = get_output_names(y_true, measured.shape[1])
        y_pred = align_outputs(align_rows(y_pred, get_index(y_true), "y_pred"), names, "y_pred")
        simulated = read_outputs(y_pred, len(measured), "y_pred").reshape(measured.shape)
        return cls(measured, simulated, np.arange(len(measured)), names).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on a new figure, or on `ax`: one axes for each output, split to hold the error."""
        output_axes = _get_axes(ax, len(self.names), panel_height=3.0)
        error_axes = [_add_error_axes(panel) for panel in output_axes]
        self.axes_ = output_axes + error_axes
        masked_simulation = np.full(self.simulated.shape, np.nan)
        masked_simulation[self.rows] = self.simulated[self.rows]
        for output, (panel, error_panel) in enumerate(zip(output_axes, error_axes, strict=True)):
            measured, simulated = self.measured[:, output], masked_simulation[:, output]
            panel.plot(measured, color="0.7", linewidth=2.5, label="measured")
            panel.plot(simulated, color=get_color(0), linewidth=1, label="simulated")
            panel.set_ylabel(escape_label(self.names[output]))
            panel.set_title(f"RMSE {self.rmse[output]:.3g}", loc="left")
            panel.tick_params(labelbottom=False)
            error_panel.plot(measured - simulated, color=get_color(1), linewidth=1, label="error")
            error_panel.axhline(0, color="0.7", linewidth=0.8, zorder=1)
            error_panel.set(xlabel="row", ylabel="error")
        self.ax_, self.figure_ = self.axes_[0], self.axes_[0].figure
        self.ax_.legend(frameon=False, ncols=2, loc="lower right", bbox_to_anchor=(1, 0.98))
        return self


class ResidualCorrelationDisplay:
    """The residuals' autocorrelation and their correlation with each input, with 99% bounds.

    Correlation with past inputs beyond the bounds means that the model misses dynamics.
    Autocorrelation alone may be colored noise, which a simulation does not model. The
    cross-correlation's bounds account for the autocorrelation of both (Bartlett's formula).

    Parameters
    ----------
    residual : ndarray of shape (n_rows,)
    inputs : ndarray of shape (n_rows, n_inputs)
    records : ndarray of shape (n_rows,)
        The record of each row. No pair of rows spans two records.
    names : list of str
        The name of each input.
    max_lag : int

    Attributes
    ----------
    lags : ndarray of shape (2 * max_lag + 1,)
        At a positive lag, the input comes before the residual.
    autocorrelation : ndarray of shape (max_lag + 1,)
    cross_correlation : ndarray of shape (n_inputs, 2 * max_lag + 1)
    auto_bound : float
    cross_bounds : ndarray of shape (n_inputs,)
    axes_, ax_, figure_
        All axes, the first of them, and their figure.

    Examples
    --------
    >>> from sklearn_dynx import NARXRegressor
    >>> from sklearn_dynx.datasets import make_feedback_system
    >>> from sklearn_dynx.metrics import ResidualCorrelationDisplay
    >>> X, y = make_feedback_system(400, noise=0.02, random_state=0)
    >>> model = NARXRegressor(1, 1, n_hidden=0).fit(X, y)
    >>> ResidualCorrelationDisplay.from_estimator(model, X, y).cross_correlation.shape
    (1, 51)
    """

    def __init__(
        self, residual: Array, inputs: Array, records: Array, names: list[str], max_lag: int = 25
    ) -> None:
        if not 0 < max_lag < len(residual):
            raise ValueError(f"max_lag must be from 1 to {len(residual) - 1}, got {max_lag}.")
        # Column 0 is the residual, and the others are the inputs.
        values = np.column_stack([residual, inputs])
        values = Scaling.from_values(values).standardize(values)
        row_count = len(values)
        auto, input_leads, residual_leads = np.empty((3, max_lag + 1, values.shape[1]))
        for lag in range(max_lag + 1):
            is_same_record = records[lag:] == records[: row_count - lag]
            later = values[lag:]
            earlier = values[: row_count - lag] * is_same_record[:, None] / row_count
            auto[lag] = np.einsum("ij,ij->j", later, earlier)
            input_leads[lag], residual_leads[lag] = later[:, 0] @ earlier, earlier[:, 0] @ later
        self.names, self.lags = names, np.arange(-max_lag, max_lag + 1)
        self.autocorrelation = auto[:, 0]
        self.cross_correlation = np.vstack([residual_leads[:0:-1], input_leads])[:, 1:].T
        self.auto_bound = NORMAL_QUANTILE / np.sqrt(row_count)
        # Bartlett's sum is truncated at max_lag and can be negative, hence the lower bound.
        variance_factor = np.maximum(1 + 2 * auto[1:, 0] @ auto[1:, 1:], 0.1)
        self.cross_bounds = self.auto_bound * np.sqrt(variance_factor)

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any, *, max_lag: int = 25, output: Any = 0, ax: Any = None
    ) -> Self:
        """Simulate a fitted model from each record's warm-up rows, and plot one output."""
        y = align_target(estimator, y, get_index(X))
        simulated, measured, rows, signals = run_simulation(estimator, X, y)
        column = find_index(output, get_output_names(y, measured.shape[1]), "output")
        residual = (measured - simulated)[rows, column]
        records = rows - signals.record_offsets[rows]
        return cls(residual, signals.values[rows], records, signals.names, max_lag).plot(ax)

    @classmethod
    def from_predictions(
        cls, X: Any, y_true: Any, y_pred: Any, *, max_lag: int = 25, output: Any = 0, ax: Any = None
    ) -> Self:
        """Plot the residuals of one output that is already simulated."""
        signals = read_signals(ColumnSchema(), X, reset=True)
        measured = signals.read_outputs(y_true, name="y_true")
        names = get_output_names(y_true, measured.shape[1])
        residual = measured - signals.read_outputs(y_pred, names, "y_pred")
        column = find_index(output, names, "output")
        records = np.arange(len(signals)) - signals.record_offsets
        return cls(residual[:, column], signals.values, records, signals.names, max_lag).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, one axes and one more for each input, or on a new figure."""
        self.axes_ = _get_axes(ax, 1 + len(self.names))
        correlations = [self.autocorrelation, *self.cross_correlation]
        bounds = [self.auto_bound, *self.cross_bounds]
        names = ["itself", *map(escape_label, self.names)]
        for panel, values, bound, name in zip(self.axes_, correlations, bounds, names, strict=True):
            lags = self.lags[-len(values) :]
            panel.axhspan(-bound, bound, color="0.88", label="99% bounds")
            panel.vlines(lags, 0, values, color=get_color(0))
            panel.plot(lags, values, ".", color=get_color(0))
            panel.set(xlabel="lag (samples)", ylabel="correlation")
            panel.set_title(f"Residual with {name}", loc="left")
        self.ax_, self.figure_ = self.axes_[0], self.axes_[0].figure
        self.ax_.legend(frameon=False, loc="upper right")
        return self
