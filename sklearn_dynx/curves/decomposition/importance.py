"""Permutation importance of functional principal components."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from sklearn_dynx.base.formatting import format_list, format_percent
from sklearn_dynx.base.types import Array
from sklearn_dynx.curves.decomposition.plots import PlotOptions, plot_components
from sklearn_dynx.data.columns import find_index
from sklearn_dynx.data.grids import compute_trapezoid_weights
from sklearn_dynx.inspection.feature_plots import select_largest
from sklearn_dynx.inspection.permutation.importance import Importance

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The scores, in standard deviations, at which an elastic component's curves are stored.
STD_MULTIPLES = np.arange(-3, 4)


class VariationMode(NamedTuple):
    """The curves, aligned curves and warps at several scores of one component."""

    curves: Array
    aligned: Array
    warps: Array


class ComponentShapes(NamedTuple):
    """The components as curves.

    Attributes
    ----------
    mean : ndarray of shape (n_channels, n_times)
    loadings : ndarray of shape (n_components, n_channels, n_times)
        The change of the curve per standard deviation of each score.
    elastic_modes : dict of int to VariationMode
        The most important elastic components, which are nonlinear, at `STD_MULTIPLES`.
    """

    mean: Array
    loadings: Array
    elastic_modes: dict[int, VariationMode]


class CurveSample(NamedTuple):
    """Up to 1,000 of the explained curves, with their scores and targets."""

    curves: Array
    scores: Array
    targets: pd.DataFrame


@dataclass(repr=False, eq=False, kw_only=True)
class ComponentImportance(Importance):
    """An `Importance` of functional principal components, with their curves.

    `ComponentExplainer` returns it. Curves have an axis for channels only if there are several.

    Attributes
    ----------
    explained_variance_ratio : ndarray of shape (n_components,)
    grid : ndarray of shape (n_times,)
    shapes : ComponentShapes
    sample : CurveSample

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn_dynx import ComponentExplainer, FunctionalPCA
    >>> from sklearn_dynx.datasets import make_signatures
    >>> X, y = make_signatures(100, 50, random_state=0)
    >>> model = make_pipeline(FunctionalPCA(5), Ridge()).fit(X, y)
    >>> importance = ComponentExplainer().fit(model, X, y).explain().for_target(2)
    >>> importance.curves("fpc1", k=2).shape
    (3, 50)
    """

    explained_variance_ratio: Array
    grid: Array
    time_name: str
    channels: list[str]
    shapes: ComponentShapes
    time_per_target: Array
    sample: CurveSample

    @property
    def time_importance(self) -> Array:
        """The importance at each time. Its integral is the sum of the positive importances."""
        return self._squeeze_channels(self.time_per_target.mean(axis=0))

    def curves(self, component: int | str, k: float = 2) -> Array:
        """Return the curves at -k, 0 and k standard deviations of a component.

        Parameters
        ----------
        component : int or str
            An index or a name.
        k : float, default=2
            For an elastic component, 1, 2 or 3.

        Returns
        -------
        curves : ndarray of shape (3, n_times) or (3, n_channels, n_times)
        """
        return self._squeeze_channels(self.along(self._resolve_component(component), k).curves)

    def along(self, component: int, k: float) -> VariationMode:
        """Return the curves, aligned curves and warps at -k, 0 and k standard deviations."""
        mean, loadings, modes = self.shapes
        if not modes:
            curves = mean + np.multiply.outer([-k, 0, k], loadings[component])
            return VariationMode(curves, curves, np.tile(self.grid, (3, 1)))
        if component not in modes or k not in STD_MULTIPLES:
            raise ValueError(
                f"For an elastic fPCA, component must be among the {len(modes)} most important "
                f"and k must be 1, 2 or 3; got component={component}, k={k}. Use the fPCA "
                "step's inverse_transform for other values."
            )
        rows = np.searchsorted(STD_MULTIPLES, [-k, 0, k])
        return VariationMode(*(values[rows] for values in modes[component]))

    def for_target(self, target: int | str) -> ComponentImportance:
        """Return the importance for one of several targets, by index or name."""
        importance = super().for_target(target)
        assert isinstance(importance, ComponentImportance)
        indices = [find_index(target, self.target_names, "target")]
        sample = self.sample._replace(targets=self.sample.targets.iloc[:, indices])
        return replace(importance, time_per_target=self.time_per_target[indices], sample=sample)

    def signature(self) -> pd.Series:
        """Return the importance by channel and time, which is comparable between folds."""
        index = pd.MultiIndex.from_product([self.channels, self.grid])
        return pd.Series(self.time_per_target.mean(axis=0).ravel(), index)

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each component: its explained variance ratio and its importance."""
        frame = super().to_frame()
        frame.insert(1, "variance_share", self.explained_variance_ratio)
        return frame

    def summary(self) -> str:
        """Describe the most important components and time intervals."""
        density = self.time_per_target.mean(axis=0)
        if not density.any():
            return super().summary()
        # Find the highest-density region that contains half of the total importance.
        mass = (density * compute_trapezoid_weights(self.grid)).ravel()
        order = np.argsort(-density.ravel(), kind="stable")
        in_region = np.zeros(density.size, dtype=int)
        in_region[order[: np.searchsorted(np.cumsum(mass[order]), 0.5 * mass.sum()) + 1]] = 1
        edges = np.diff(in_region.reshape(density.shape), prepend=0, append=0)
        (channels, starts), stops = np.nonzero(edges > 0), np.nonzero(edges < 0)[1]
        intervals = [
            f"{self.grid[start]:.4g} to {self.grid[stop - 1]:.4g}"
            + (f" in {self.channels[channel]}" if len(self.channels) > 1 else "")
            for channel, start, stop in zip(channels, starts, stops, strict=True)
        ]
        top_component = self._resolve_component(None)
        return (
            f"{super().summary()} `{self.feature_names[top_component]}` explains "
            f"{format_percent(self.explained_variance_ratio[top_component])} of the curves' "
            f"variance. Half of all importance lies at {self.time_name} "
            f"{format_list(intervals, 4)}."
        )

    def plot(
        self,
        ax: Axes | None = None,
        kind: str = "all",
        *,
        max_features: int = 10,
        component: int | str | None = None,
        k: float = 2,
        channel: int | str | None = None,
        target: int | str = 0,
    ) -> Axes:
        """Draw the importance, the components or the data.

        Parameters
        ----------
        ax : Axes, default=None
            The axes to draw on; by default those of a new figure.
        kind : str, default="all"
            Of the importance: "bar", "beeswarm" (with its repeats), "time" and "scree" (beside
            the variance). Of a component: "component" (the mean ± k sd), "amplitude"
            and "phase" (an elastic one's two parts), "scores" (by class or target), "extremes"
            (the curves with the most extreme scores), and "eigenfunctions" (of the top three).
            Of the data: "means" (by class, with bands) and "correlation" (between times).
            "all" draws an overview on a new figure, or the importance on a given `ax`.
        max_features : int, default=10
            The maximum number of components in a bar or scree plot.
        component : int or str, default=None
            An index or a name; by default the most important.
        k : float, default=2
            The number of standard deviations at which a component's curves are drawn.
        channel : int or str, default=None
            An index or a name; by default the most important.
        target : int or str, default=0
            The target by which the curves are grouped.

        Returns
        -------
        ax : Axes
        """
        if channel is None:
            channel = int(self.time_per_target.sum(axis=(0, 2)).argmax())
        options = PlotOptions(
            self._resolve_component(component),
            k,
            find_index(channel, self.channels, "channel"),
            find_index(target, list(self.sample.targets), "target"),
            max_features,
        )
        return plot_components(self, ax, kind, options)

    def _resolve_component(self, key: int | str | None) -> int:
        key = int(select_largest(self.importances_mean, 1)[0]) if key is None else key
        return find_index(key, self.feature_names, "component")

    def _squeeze_channels(self, curves: Array) -> Array:
        return curves[..., 0, :] if len(self.channels) == 1 else curves
