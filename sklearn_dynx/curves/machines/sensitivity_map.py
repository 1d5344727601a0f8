"""The result of the sensitivity explainer."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sklearn_dynx.base.explanation import Explanation
from sklearn_dynx.base.formatting import format_count
from sklearn_dynx.base.plotting import create_subplots, escape_label, get_or_create_axes
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.columns import find_index

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_RANDOM_BANDS = 32


@dataclass(repr=False, eq=False)
class SensitivityMap(Explanation):
    """The sensitivity of a machine's units on each curve.

    `SensitivityExplainer` returns it. Times past a curve's end are NaN.

    Attributes
    ----------
    values : ndarray of shape (n_curves, n_units, n_times), or (n_curves, n_units) if dense
        ρ, or with `weighted` ρ times the back-propagated output; in single precision.
    profile : ndarray of shape (n_curves, n_times)
        The sensitivity at each point of the curve: the mean ρ of the units that read it, or
        with `weighted` the absolute derivative with respect to the point, times its RMS
        distance from the curves given to `fit`, smoothed.
    signal : ndarray of shape (n_curves, n_channels, n_times)
        The curves that the machine receives; for a forecaster, the forecasts.
    layers : ndarray of str
        The layer of each unit.

    Examples
    --------
    >>> from sklearn_dynx import DenseMachineClassifier, SensitivityExplainer
    >>> from sklearn_dynx.datasets import make_signatures
    >>> X, y = make_signatures(80, 101, random_state=0)
    >>> model = DenseMachineClassifier(random_state=0).fit(X, y[:, 0])
    >>> result = SensitivityExplainer().fit(model, X).explain()
    >>> 70 < int(result.profile.mean(axis=0).argmax()) < 80  # the third peak
    True
    """

    values: Array
    profile: Array
    signal: Array
    grid: Array
    time_name: str
    channels: list[str]
    layers: Array
    weighted: bool

    def signature(self) -> pd.Series:
        """Return the mean profile."""
        return self.to_frame().mean()

    def to_frame(self) -> pd.DataFrame:
        """Return the profile: a row for each curve and a column for each time."""
        return pd.DataFrame(self.profile, columns=pd.Index(self.grid, name=self.time_name))

    def summary(self) -> str:
        """Return the times of the largest and the smallest mean sensitivity, as text."""
        mean = self.signature()
        interpretation = (
            "It is weighted by the back-propagated output, so it shows how a small change of "
            "the curve affects the prediction."
            if self.weighted
            else "It shows where the machine is responsive, not what determines its prediction; "
            "weighted=True shows that."
        )
        return (
            f"The sensitivity of {format_count(len(self.layers), 'unit')} on "
            f"{format_count(len(self.values), 'curve')}. On average it is greatest at "
            f"{self.time_name} {mean.idxmax():.4g} ({mean.max():.3g}) and least at "
            f"{mean.idxmin():.4g} ({mean.min():.3g}). {interpretation}"
        )

    def plot(
        self, ax: Axes | None = None, kind: str = "all", *, curve: int = 0, channel: int | str = 0
    ) -> Axes:
        """Draw one curve's sensitivity.

        Parameters
        ----------
        ax : Axes, default=None
            Where to draw; by default on a new figure.
        kind : {"all", "image", "signal"}, default="all"
            The units by time, with the random ones averaged in 32 bands; or the signal
            colored by its profile. "all" draws both on a new figure, or the signal on `ax`.
        curve : int, default=0
            The index of the curve.
        channel : int or str, default=0
            The channel to draw, by index or name.

        Returns
        -------
        ax : Axes
        """
        find_index(kind, ["all", "image", "signal"], "kind of plot")
        channel_index = find_index(channel, self.channels, "channel")
        if kind == "all" and ax is None:
            ax, lower_ax = create_subplots(2, 1, (8, 6.5))
            self._plot_units(lower_ax, curve)
        ax = get_or_create_axes(ax)
        if kind == "image":
            self._plot_units(ax, curve)
        else:
            self._plot_signal(ax, curve, channel_index)
        return ax

    def _plot_units(self, ax: Axes, curve: int) -> None:
        magnitudes = np.abs(self.values[curve]).reshape(len(self.layers), -1)
        is_random = self.layers == "random"
        trained, n_bands = magnitudes[~is_random], min(MAX_RANDOM_BANDS, is_random.sum())
        bands = np.array_split(magnitudes[is_random], n_bands) if n_bands else []
        band_means = np.reshape([band.mean(axis=0) for band in bands], (n_bands, trained.shape[1]))
        # A steep unit is sensitive at few times, so band means are rescaled to be visible.
        trained_max, band_max = np.nanmax(trained, initial=0), np.nanmax(band_means, initial=0)
        gain = float(f"{trained_max / band_max:.1g}") if trained_max and band_max else 1.0
        rows = np.vstack([trained, gain * band_means])
        row_layers = np.append(self.layers[~is_random], [f"random × {gain:g}"] * n_bands)
        tick_labels, ticks = np.unique(row_layers, return_index=True)
        label = "|ρ × back-propagated output|" if self.weighted else "ρ = σ′(y)"
        units = np.arange(len(rows))
        if self.values.ndim == 2:
            ax.bar(units, rows[:, 0], color="#0072B2")
            ax.set_xticks(ticks, tick_labels, ha="left")
            ax.set(xlabel="unit", ylabel=label)
            return
        mesh = ax.pcolormesh(self.grid, units, rows, shading="nearest", cmap="viridis")
        ax.figure.colorbar(mesh, ax=ax, label=label)
        ax.set_yticks(ticks, tick_labels, va="bottom")
        ax.set(xlabel=escape_label(self.time_name), ylabel="unit")

    def _plot_signal(self, ax: Axes, curve: int, channel: int) -> None:
        signal = self.signal[curve, channel]
        ax.plot(self.grid, signal, color="0.75", zorder=1)
        markers = ax.scatter(self.grid, signal, 22, self.profile[curve], cmap="viridis", zorder=2)
        ax.figure.colorbar(markers, ax=ax, label="sensitivity")
        ylabel = escape_label(self.channels[channel]) if len(self.channels) > 1 else "value"
        xlim = self.grid.min() - 1e-9, self.grid.max()
        ax.set(xlabel=escape_label(self.time_name), ylabel=ylabel, xlim=xlim)
        ax.set_title(f"Curve {curve}", loc="left")
