"""The statistics and plots of a network's layers."""

from dataclasses import dataclass
from math import ceil
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from sklearn_dynx.base.explanation import Explanation
from sklearn_dynx.base.formatting import format_count, format_list
from sklearn_dynx.base.plotting import (
    create_subplots,
    escape_label,
    get_color,
    get_or_create_axes,
    plot_signed_image,
    set_tick_labels,
)
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.columns import find_index

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_GRAPH_UNITS = 16


class LayerView(NamedTuple):
    """The statistics of one layer.

    Attributes
    ----------
    name, activation : str
    units : list of str
    histogram : ndarray of shape (n_time_bins, n_levels)
        The counts of all units' values in each time bin. `levels` are the value bins' edges.
    standardized : bool
        Whether each unit was standardized first, because the units have different scales.
    weights : dict of int to ndarray of shape (n_source_units, n_units)
        By source layer: the weights, times the standard deviation of their source unit.
    mean, deviation, flat_share : ndarray of shape (n_units,)
        `flat_share` is the fraction of samples on which the activation's slope is near zero.
    saturated : ndarray of bool
        The tanh or logistic units that are flat on over 90% of the samples.
    dead : ndarray of bool
        The hidden units that contribute under 0.1% of the input of every later layer.
    """

    name: str
    activation: str
    units: list[str]
    histogram: Array
    levels: Array
    standardized: bool
    weights: dict[int, Array]
    mean: Array
    deviation: Array
    flat_share: Array
    saturated: Array
    dead: Array


@dataclass(repr=False, eq=False)
class Activations(Explanation):
    """A network's layers over time, its weights, its graph and its loss curve.

    `ActivationExplainer` returns it.

    Attributes
    ----------
    layers : list of LayerView
        From the input to the output.
    times : ndarray of shape (n_time_bins + 1,)
        The edges of the histograms' time bins, in units of `time_name`.
    loss_curve : ndarray of shape (n_epochs,)
    n_samples : int

    Examples
    --------
    >>> from sklearn_dynx import ActivationExplainer, TDNNRegressor
    >>> from sklearn_dynx.datasets import make_feedback_system
    >>> X, y = make_feedback_system(300, random_state=0)
    >>> model = TDNNRegressor(5, 2, max_iter=3, random_state=0).fit(X, y)
    >>> ActivationExplainer().fit(model, X).explain().to_frame().shape
    (9, 7)
    """

    layers: list[LayerView]
    times: Array
    time_name: str
    loss_curve: Array
    n_samples: int

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each unit of each layer."""
        fields = "mean", "deviation", "flat_share", "saturated", "dead"
        frames = [
            pd.DataFrame({"layer": layer.name, "unit": layer.units}).assign(
                **{field: getattr(layer, field) for field in fields}
            )
            for layer in self.layers
        ]
        return pd.concat(frames, ignore_index=True)

    def summary(self) -> str:
        """Describe the network's shape, its saturated and dead units, and its training loss."""
        shape = "-".join(str(len(layer.units)) for layer in self.layers)
        sentences = [f"A {shape} network, evaluated on {format_count(self.n_samples, 'sample')}."]
        for layer in self.layers[1:-1]:
            inactive = [
                f"{mask.sum()} {state} ({format_list(np.array(layer.units)[mask].tolist())})"
                for state, mask in [("saturated", layer.saturated), ("dead", layer.dead)]
                if mask.any()
            ]
            size = format_count(len(layer.units), f"{layer.activation} unit")
            status = format_list(inactive) or "none is saturated or dead"
            sentences.append(f"Layer {layer.name} has {size}: {status}.")
        if len(self.loss_curve):
            sentences.append(
                f"Over {format_count(len(self.loss_curve), 'epoch')} the training loss went from "
                f"{self.loss_curve[0]:.3g} to {self.loss_curve[-1]:.3g}."
            )
        return " ".join([*sentences, "These views show how it works, not why it predicts."])

    def plot(self, ax: Axes | None = None, kind: str = "all", layer: int | str = 1) -> Axes:
        """Plot one view, or an overview.

        Parameters
        ----------
        ax : Axes, default=None
            The axes to draw on; by default a new figure.
        kind : {"all", "histogram", "weights", "graph", "loss"}, default="all"
            "all" draws every view on a new figure, or the graph alone on a given `ax`. In
            the graph, red is a positive weight, and dead units are hollow.
        layer : int or str, default=1
            The layer of a histogram or of weights, by index or name.

        Returns
        -------
        ax : Axes
        """
        find_index(kind, ["all", "histogram", "weights", "graph", "loss"], "kind of plot")
        index = find_index(layer, [view.name for view in self.layers], "layer")
        if kind == "all" and ax is None:
            indices = sorted({*range(min(len(self.layers), 4)), len(self.layers) - 1})
            axes = create_subplots(len(indices) + 1, 2, (11, 2.4 * (len(indices) + 1)))
            self._plot_graph(axes[0])
            self._plot_loss(axes[1])
            for index, left, right in zip(indices, axes[2::2], axes[3::2], strict=True):
                self._plot_histogram(left, self.layers[index])
                self._plot_weights(right, index)
            return axes[0]
        ax = get_or_create_axes(ax)
        if kind in ("all", "graph"):
            self._plot_graph(ax)
        elif kind == "loss":
            self._plot_loss(ax)
        elif kind == "histogram":
            self._plot_histogram(ax, self.layers[index])
        else:
            self._plot_weights(ax, index)
        return ax

    def _plot_histogram(self, ax: Axes, layer: LayerView) -> None:
        fractions = layer.histogram / np.maximum(layer.histogram.sum(axis=1, keepdims=True), 1)
        mesh = ax.pcolormesh(self.times, layer.levels, fractions.T, cmap="Blues")
        ax.figure.colorbar(mesh, ax=ax, label="share")
        ax.set_xlabel(escape_label(self.time_name))
        ax.set_ylabel("standardized" if layer.standardized else "value")
        ax.set_title(f"Values of the {layer.name} layer", loc="left")

    def _plot_weights(self, ax: Axes, index: int) -> None:
        """Plot a layer's incoming weights or, if it has none, the norms of its outgoing weights."""
        layer = self.layers[index]
        if layer.weights:
            sources = sorted(layer.weights)
            weights = np.vstack([layer.weights[source] for source in sources])
            plot_signed_image(ax, weights.T, "weight × source's deviation")
            labels = [
                f"{self.layers[source].name}: {unit}" if source else unit
                for source in sources
                for unit in self.layers[source].units
            ]
            set_tick_labels(ax.yaxis, layer.units, max_labels=8)
            ax.set_title(f"Weights into the {layer.name} layer", loc="left")
        else:
            outgoing = [view.weights[index] for view in self.layers if index in view.weights]
            norms, labels = np.linalg.norm(np.hstack(outgoing), axis=1), layer.units
            ax.bar(np.arange(len(norms)), norms, color=get_color(0))
            ax.set_title(f"Size of the weights from each {layer.name} unit", loc="left")
        set_tick_labels(ax.xaxis, labels, max_labels=8, rotation=20, ha="right", size=8)

    def _plot_loss(self, ax: Axes) -> None:
        ax.plot(np.arange(1, len(self.loss_curve) + 1), self.loss_curve, color=get_color(0))
        is_positive = len(self.loss_curve) and self.loss_curve.min() > 0
        ax.set(xlabel="epoch", ylabel="training loss", yscale="log" if is_positive else "linear")
        ax.set_title("Training" if len(self.loss_curve) else "No loss curve was kept", loc="left")

    def _plot_graph(self, ax: Axes) -> None:
        from matplotlib.collections import LineCollection

        unit_counts = [len(layer.units) for layer in self.layers]
        units = [np.arange(0, count, ceil(count / MAX_GRAPH_UNITS)) for count in unit_counts]
        y = [1 - (np.arange(len(indices)) + 0.5) / len(indices) for indices in units]
        for depth, layer in enumerate(self.layers):
            scale = max((np.abs(w).max(initial=0) for w in layer.weights.values()), default=0) or 1
            for source, matrix in layer.weights.items():
                weights = matrix[np.ix_(units[source], units[depth])].ravel() / scale
                edges = [[(source, start), (depth, end)] for start in y[source] for end in y[depth]]
                colors = [get_color(int(weight > 0)) for weight in weights]
                ax.add_collection(
                    LineCollection(edges, colors=colors, linewidths=2 * np.abs(weights), alpha=0.6)
                )
            fills = np.where(layer.dead, "white", np.where(layer.saturated, "#E69F00", "0.3"))
            x = [depth] * len(y[depth])
            ax.scatter(x, y[depth], 40, fills[units[depth]], edgecolors="0.3", zorder=3)
        layer_labels = [f"{layer.name}\n({len(layer.units)})" for layer in self.layers]
        ax.set_xticks(range(len(self.layers)), layer_labels, size=8)
        ax.set_yticks(y[0], [escape_label(self.layers[0].units[unit]) for unit in units[0]], size=7)
        ax.set_title("Graph", loc="left")
