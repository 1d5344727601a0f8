"""The Mapper graph of the training curves, and the reliability of predictions."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sklearn_dynx import Explanation

Array = NDArray[Any]


class MapperGraph(NamedTuple):
    """The training curves' embedding and held-out loss, each node's curve indices, and edges."""

    embedding: Array
    loss: Array
    nodes: list[Array]
    edges: list[tuple[int, int]]

    @property
    def node_centers(self) -> Array:
        """The mean embedding of each node's curves."""
        return np.array([self.embedding[members].mean(axis=0) for members in self.nodes])

    @property
    def node_loss(self) -> Array:
        """The mean loss in each node."""
        return np.array([self.loss[members].mean() for members in self.nodes])

    @property
    def node_sizes(self) -> Array:
        """The number of curves in each node."""
        return np.array([len(members) for members in self.nodes])

    @property
    def node_assignments(self) -> Array:
        """For each training curve, the index of the largest node that contains it."""
        assignments = np.full(len(self.loss), -1)
        for node in np.argsort(self.node_sizes, kind="stable"):
            assignments[self.nodes[node]] = node
        return assignments


@dataclass(repr=False, eq=False)
class ReliabilityMap(Explanation):
    """The reliability of each prediction. `MapperExplainer` returns it.

    Attributes
    ----------
    graph : MapperGraph
    reliability : ndarray of shape (n_curves,)
        From 0 to 1. It ranks the predictions, and is not a calibrated probability.
    local_loss : ndarray of shape (n_curves,)
        The held-out loss of the nearest training curves, weighted by distance.
    confidence : ndarray of shape (n_curves,) or None
        A classifier's maximum class probability.
    similar : ndarray of shape (n_curves, n_neighbors)
        The indices of the nearest training curves, by increasing distance.
    coordinates : ndarray of shape (n_curves, 2)
        The position of each curve in the UMAP embedding.
    nodes : ndarray of shape (n_curves,)
        The Mapper node of the nearest training curve.
    """

    graph: MapperGraph
    reliability: Array
    local_loss: Array
    confidence: Array | None
    similar: Array
    coordinates: Array
    nodes: Array

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each curve."""
        frame = pd.DataFrame({"reliability": self.reliability, "local_loss": self.local_loss})
        frame = frame if self.confidence is None else frame.assign(confidence=self.confidence)
        return frame.assign(node=self.nodes, most_similar=self.similar[:, 0])

    def summary(self) -> str:
        """Describe the graph and the least reliable prediction."""
        losses, worst_index = self.graph.node_loss, int(self.reliability.argmin())
        return (
            f"The Mapper graph has {len(self.graph.loss):,} curves in {len(losses)} nodes, with "
            f"held-out loss from {losses.min():.2g} to {losses.max():.2g}. The "
            f"{len(self.reliability):,} explained curves have a median reliability of "
            f"{np.median(self.reliability):.2f}. Curve {worst_index} is the least reliable, at "
            f"{self.reliability[worst_index]:.2f}; its nearest training curves are "
            f"{', '.join(map(str, self.similar[worst_index, :3]))}."
        )

    def plot(self, ax: Any = None, kind: str = "all") -> Any:
        """Draw the map, with crosses on the ten least reliable curves.

        Parameters
        ----------
        ax : Axes, default=None
            The axes to draw on; by default those of a new figure.
        kind : {"all", "scatter", "graph"}, default="all"
            "all" draws both on a new figure, or the graph on a given `ax`.

        Returns
        -------
        ax : Axes
        """
        import matplotlib.pyplot as plt

        if kind not in ("all", "scatter", "graph"):
            raise ValueError(f'kind must be "all", "scatter" or "graph", got {kind!r}.')
        if ax is None and kind == "all":
            scatter_ax, ax = plt.subplots(1, 2, figsize=(11, 4.5), layout="constrained")[1]
            self.plot(scatter_ax, "scatter")
        ax, graph = plt.subplots(layout="constrained")[1] if ax is None else ax, self.graph
        style = {"cmap": "viridis_r", "vmin": 0, "edgecolors": "0.4", "linewidths": 0.4}
        if kind == "scatter":
            markers = ax.scatter(*graph.embedding.T, 25, graph.loss, zorder=2, **style)
        else:
            centers, areas = (
                graph.node_centers,
                30 + 400 * graph.node_sizes / graph.node_sizes.max(),
            )
            for edge in graph.edges:
                ax.plot(*centers[list(edge)].T, color="0.75", zorder=1)
            markers = ax.scatter(*centers.T, areas, graph.node_loss, zorder=2, **style)
        least_reliable = self.coordinates[np.argsort(self.reliability)[:10]]
        ax.scatter(*least_reliable.T, 40, "#D55E00", marker="x", label="least reliable", zorder=3)
        ax.figure.colorbar(markers, ax=ax, label="held-out loss")
        ax.set(xlabel="UMAP 1", ylabel="UMAP 2", xticks=[], yticks=[])
        ax.set_title("Training curves" if kind == "scatter" else "Mapper graph", loc="left")
        ax.legend(frameon=False)
        return ax
