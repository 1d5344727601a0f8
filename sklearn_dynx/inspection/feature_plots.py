"""Plots and sentences for one value per feature."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sklearn_dynx.base.formatting import format_list
from sklearn_dynx.base.plotting import escape_label, get_color, plot_signed_image, set_tick_labels
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.feature_groups import FeatureGroups

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_SUMMARY_FEATURES = 3
MAX_PROFILE_LINES = 7


def select_largest(values: Array, count: int) -> Array:
    """Return the indices of the `count` largest values, in descending order."""
    return np.argsort(-values, kind="stable")[:count]


def select_top_features(values: Array, min_ratio: float = 0.01) -> list[int]:
    """Return the features that a summary names: the largest, if above `min_ratio` of the first."""
    threshold = max(min_ratio * values.max(), 0)
    return [i for i in select_largest(values, MAX_SUMMARY_FEATURES) if values[i] > threshold]


def set_row_labels(ax: Axes, names: list[str]) -> None:
    """Label y = 0, 1, ... from top to bottom."""
    set_tick_labels(ax.yaxis, names, max_labels=len(names))
    ax.set_ylim(len(names) - 0.4, -0.6)


def plot_bars(
    ax: Axes,
    players: FeatureGroups,
    values: Array,
    label: str,
    max_features: int,
    interval: Array | None = None,
) -> Array:
    """Plot the largest values as horizontal bars, and return their indices."""
    indices = select_largest(values, max_features)
    errors = None if interval is None else np.abs(interval[indices].T - values[indices])
    ax.barh(np.arange(len(indices)), values[indices], xerr=errors, color=get_color(0), height=0.7)
    set_row_labels(ax, [players.names[player] for player in indices])
    ax.set_xlabel(label)
    if len(indices) < len(players):
        ax.set_title(f"The top {len(indices)} of {len(players):,} features", loc="left")
    return indices


def _pivot_by_input(players: FeatureGroups, values: Array) -> pd.DataFrame:
    """Return `values` with a row for each input and a column for each lag or time."""
    frame = pd.DataFrame({"input": players.inputs, "time": players.coordinates, "value": values})
    frame = frame.dropna(subset="time").fillna({"input": "all inputs"})
    if frame.empty:
        raise ValueError('These features have no lags or times. Use kind="bar".')
    return frame.pivot_table("value", "input", "time", "sum", sort=False).sort_index(axis=1)


def _get_axis_label(players: FeatureGroups) -> str:
    return "lag (samples)" if players.axis == "lag" else escape_label(players.axis)


def plot_profile(
    ax: Axes, players: FeatureGroups, values: Array, label: str, interval: Array | None = None
) -> None:
    """Plot a line over the lags or times for each input."""
    table = _pivot_by_input(players, values)
    bounds = [] if interval is None else [_pivot_by_input(players, bound) for bound in interval.T]
    top_inputs = table.index[select_largest(table.sum(axis=1).to_numpy(), MAX_PROFILE_LINES)]
    for index, name in enumerate(top_inputs):
        line, color = table.loc[name].dropna(), get_color(index)
        ax.plot(line.index, line, ".-", color=color, label=escape_label(name))
        if bounds:
            lower, upper = (bound.loc[name, line.index] for bound in bounds)
            ax.fill_between(line.index, lower, upper, color=color, alpha=0.2, linewidth=0)
    for player in np.flatnonzero(np.isnan(players.coordinates))[:3]:
        name = escape_label(players.names[player])
        ax.axhline(values[player], color="0.5", linestyle=":", label=name)
    ax.set(xlabel=_get_axis_label(players), ylabel=label)
    ax.locator_params(axis="x", integer=players.axis == "lag")
    ax.legend(frameon=False)


def plot_image(ax: Axes, players: FeatureGroups, values: Array, label: str) -> None:
    """Plot a heat map of the inputs against the lags or times."""
    table = _pivot_by_input(players, values)
    plot_signed_image(ax, table.to_numpy(), label)
    set_tick_labels(ax.xaxis, [f"{coordinate:.4g}" for coordinate in table.columns])
    set_tick_labels(ax.yaxis, list(table.index), max_labels=30)
    ax.set_xlabel(_get_axis_label(players))


def describe_effects(
    players: FeatureGroups, importances: Array, get_sign: Callable[[int], float], output: str
) -> list[str]:
    """Return a sentence, or none, on the top features' signs from `estimate_effect_signs`."""
    effects = []
    for player in select_top_features(importances, min_ratio=0.02):
        name, sign = players.describe_group(player), get_sign(player)
        if sign == 0:
            effects.append(f"{name} moves {output} both ways")
        elif not np.isnan(sign):
            effects.append(f"raising {name} {'raises' if sign > 0 else 'lowers'} {output}")
    return [f"As measured, {format_list(effects)}."] if effects else []


def get_default_output(output_names: list[str], is_classifier: bool) -> int:
    """Return the index of the positive class of a binary classifier, and otherwise 0."""
    return int(is_classifier and len(output_names) == 2)


def describe_output(output_names: list[str], index: int, is_classifier: bool) -> str:
    """Return the phrase for an output in a sentence."""
    if is_classifier:
        return f"the probability of `{output_names[index]}`"
    return "the output" if len(output_names) == 1 else f"`{output_names[index]}`"
