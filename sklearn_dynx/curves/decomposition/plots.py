"""Plots of a `ComponentImportance`, after Goode et al. (2020)."""

from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from sklearn_dynx.base.formatting import format_percent
from sklearn_dynx.base.plotting import (
    create_subplots,
    escape_label,
    get_color,
    get_or_create_axes,
    plot_signed_image,
    set_tick_labels,
)
from sklearn_dynx.data.columns import find_index
from sklearn_dynx.data.grids import compute_trapezoid_weights
from sklearn_dynx.inspection.feature_plots import select_largest
from sklearn_dynx.inspection.permutation.importance import Importance

if TYPE_CHECKING:
    from matplotlib.axes import Axes

N_EXTREME_CURVES = 5
MAX_CORRELATION_TIMES = 100
# A numeric target with more distinct values is plotted as continuous.
MAX_DISCRETE_VALUES = 7


class PlotOptions(NamedTuple):
    """The arguments of `ComponentImportance.plot`, with names resolved to indices."""

    component: int
    k: float
    channel: int
    target: int
    max_features: int


def plot_components(result: Any, ax: Axes | None, kind: str, options: PlotOptions) -> Axes:
    """Draw one plot of the `ComponentImportance` `result`, or the overview."""
    find_index(kind, ["all", *_PLOT_FUNCTIONS], "kind of plot")
    if kind != "all" or ax is not None:
        ax = get_or_create_axes(ax)
        _PLOT_FUNCTIONS["beeswarm" if kind == "all" else kind](result, ax, options)
        return ax
    panel_kinds = ["beeswarm", "time", "component", "scores"]
    if result.shapes.elastic_modes:
        panel_kinds += ["amplitude", "phase"]
    panels = create_subplots(len(panel_kinds) // 2, 2, (11, 1.75 * len(panel_kinds)))
    for panel_kind, panel in zip(panel_kinds, panels, strict=True):
        _PLOT_FUNCTIONS[panel_kind](result, panel, options)
    return panels[0]


def _set_labels(result: Any, ax: Axes, options: PlotOptions, title: str, ylabel: str = "") -> None:
    """Label a plot against time. `ylabel` defaults to the channel's name, if there are several."""
    channel = escape_label(result.channels[options.channel])
    ylabel = ylabel or (channel if len(result.channels) > 1 else "value")
    ax.set(xlabel=escape_label(result.time_name), ylabel=ylabel)
    ax.set_title(title, loc="left")


def _format_component(result: Any, component: int) -> str:
    percentage = format_percent(result.explained_variance_ratio[component])
    return f"{result.feature_names[component]} ({percentage} of the variance)"


def _plot_importance(result: Any, ax: Axes, options: PlotOptions, kind: str) -> None:
    Importance.plot(result, ax, kind, max_features=options.max_features)


def _plot_time_importance(result: Any, ax: Axes, options: PlotOptions) -> None:
    density, mean = result.time_per_target.mean(axis=0), result.shapes.mean[options.channel]
    for index in select_largest(density.sum(axis=1), 7):
        label = escape_label(result.channels[index]) if len(density) > 1 else "importance"
        ax.fill_between(result.grid, density[index], color=get_color(index), alpha=0.6, label=label)
    rescaled_mean = (mean - mean.min()) / (np.ptp(mean) or 1) * (density.max() or 1)
    ax.plot(result.grid, rescaled_mean, color="0.4", linestyle=":", label="mean curve, rescaled")
    _set_labels(result, ax, options, "Importance over time", "importance per unit of time")
    ax.legend(frameon=False)


def _plot_scree(result: Any, ax: Axes, options: PlotOptions) -> None:
    importance = np.maximum(result.importances_mean, 0)
    fractions = {
        "variance": result.explained_variance_ratio,
        "importance": importance / (importance.sum() or 1),
    }
    for index, (label, fraction) in enumerate(fractions.items()):
        percentages = 100 * fraction[: options.max_features]
        positions = np.arange(len(percentages)) + 0.4 * index - 0.2
        ax.bar(positions, percentages, 0.4, color=get_color(index), label=label)
    set_tick_labels(ax.xaxis, range(1, len(percentages) + 1))
    ax.set(xlabel="component", ylabel="share (%)")
    ax.legend(frameon=False)


def _plot_mode(result: Any, ax: Axes, options: PlotOptions, field: str, title: str) -> None:
    """Plot one `field` of a component's `VariationMode`."""
    values = getattr(result.along(options.component, options.k), field)
    lines = values if field == "warps" else values[:, options.channel]
    colors = [get_color(0), "0.3", get_color(1)]
    labels = [f"−{options.k:g} sd", "mean", f"+{options.k:g} sd"]
    for line, color, label in zip(lines, colors, labels, strict=True):
        ax.plot(result.grid, line, color=color, label=label)
    title = f"{title} {_format_component(result, options.component)}"
    _set_labels(result, ax, options, title, "time before alignment" if field == "warps" else "")
    ax.legend(frameon=False)


def _plot_eigenfunctions(result: Any, ax: Axes, options: PlotOptions) -> None:
    for index, component in enumerate(select_largest(result.importances_mean, 3)):
        loading, label = result.shapes.loadings[component], _format_component(result, component)
        norm = np.sqrt(np.sum(loading**2 @ compute_trapezoid_weights(result.grid))) or 1
        ax.plot(result.grid, loading[options.channel] / norm, color=get_color(index), label=label)
    ax.axhline(0, color="0.7", linewidth=0.8)
    _set_labels(result, ax, options, "The most important components", "eigenfunction")
    ax.legend(frameon=False)


def _is_discrete(result: Any, target: pd.Series) -> bool:
    return result.classifies or target.nunique() <= MAX_DISCRETE_VALUES


def _group_rows_by_class(result: Any, options: PlotOptions) -> dict[str, Any]:
    """Return the row indices of each class. A continuous target is binned into terciles."""
    target = result.sample.targets.iloc[:, options.target]
    if not _is_discrete(result, target):
        target = pd.qcut(target.astype(float), 3, duplicates="drop", precision=2)
    groups = target.groupby(target, observed=True).indices
    return {escape_label(label): rows for label, rows in groups.items()}


def _plot_class_means(result: Any, ax: Axes, options: PlotOptions) -> None:
    for index, (label, rows) in enumerate(_group_rows_by_class(result, options).items()):
        curves, color = pd.DataFrame(result.sample.curves[rows, options.channel]), get_color(index)
        mean, std, grid = curves.mean(), curves.std(ddof=0), result.grid[: curves.shape[1]]
        ax.plot(grid, mean, color=color, label=label)
        ax.fill_between(grid, mean - std, mean + std, color=color, alpha=0.2, linewidth=0)
    _set_labels(result, ax, options, "Mean ± 1 sd")
    ax.legend(frameon=False, title=escape_label(result.sample.targets.columns[options.target]))


def _plot_correlation(result: Any, ax: Axes, options: PlotOptions) -> None:
    curves = result.sample.curves[:, options.channel]
    columns = slice(None, curves.shape[1], -(-len(result.grid) // MAX_CORRELATION_TIMES))
    plot_signed_image(ax, pd.DataFrame(curves[:, columns]).corr().to_numpy(), "correlation")
    for axis in (ax.xaxis, ax.yaxis):
        set_tick_labels(axis, [f"{time:.4g}" for time in result.grid[columns]], 6)
    _set_labels(result, ax, options, "Correlation between times", escape_label(result.time_name))


def _plot_scores(result: Any, ax: Axes, options: PlotOptions) -> None:
    scores = result.sample.scores[:, options.component]
    target = result.sample.targets.iloc[:, options.target]
    if _is_discrete(result, target):
        groups = _group_rows_by_class(result, options)
        for index, rows in enumerate(groups.values()):
            jitter = np.linspace(-0.25, 0.25, len(rows))
            ax.scatter(index + jitter, scores[rows], 8, get_color(index), alpha=0.6, linewidths=0)
        ax.set_xticks(range(len(groups)), list(groups))
    else:
        ax.scatter(target, scores, 8, get_color(0), alpha=0.6, linewidths=0)
    component_name = result.feature_names[options.component]
    ax.set(xlabel=escape_label(target.name), ylabel=f"score on {component_name}")


def _plot_extreme_curves(result: Any, ax: Axes, options: PlotOptions) -> None:
    order = np.argsort(result.sample.scores[:, options.component])
    groups = {"lowest": order[:N_EXTREME_CURVES], "highest": order[-N_EXTREME_CURVES:]}
    for index, (label, rows) in enumerate(groups.items()):
        curves, color = result.sample.curves[rows, options.channel].T, get_color(index)
        lines = ax.plot(result.grid[: len(curves)], curves, color=color, alpha=0.7, linewidth=1)
        lines[0].set_label(f"{label} scores")
    _set_labels(result, ax, options, f"Extremes of {_format_component(result, options.component)}")
    ax.legend(frameon=False)


_PLOT_FUNCTIONS: dict[str, Any] = {
    "bar": partial(_plot_importance, kind="bar"),
    "beeswarm": partial(_plot_importance, kind="beeswarm"),
    "time": _plot_time_importance,
    "scree": _plot_scree,
    "component": partial(_plot_mode, field="curves", title="Along"),
    "amplitude": partial(_plot_mode, field="aligned", title="Amplitude of"),
    "phase": partial(_plot_mode, field="warps", title="Phase of"),
    "scores": _plot_scores,
    "extremes": _plot_extreme_curves,
    "eigenfunctions": _plot_eigenfunctions,
    "means": _plot_class_means,
    "correlation": _plot_correlation,
}
