"""Plots of a Volterra series."""

from textwrap import fill
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sklearn_dynx.base.plotting import (
    create_subplots,
    escape_label,
    get_color,
    get_or_create_axes,
    plot_signed_image,
    set_tick_labels,
)
from sklearn_dynx.base.types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from sklearn_dynx.signals.volterra.series import VolterraSeries


class Response(NamedTuple):
    """A segment of the model's output, and of the series truncated at each order."""

    row_indices: Array  # (n_rows,)
    model_output: Array  # (n_rows, n_outputs)
    partial_sums: Array  # (order, n_rows, n_outputs)


def plot_series(series: VolterraSeries, ax: Axes | None, kind: str, output: int) -> Axes:
    """Draw the plot of one `kind`, or a grid of up to four for "all"."""
    plotters = {
        "h1": _plot_h1,
        "h2": _plot_h2,
        "diagonal": _plot_h2_diagonal,
        "response": _plot_response,
        "frequency": _plot_frequency_response,
    }
    if kind not in ("all", *plotters):
        raise ValueError(f"kind must be one of {['all', *plotters]}, got {kind!r}.")
    if kind in ("h2", "diagonal") and series.order < 2:
        raise ValueError(f"kind={kind!r} requires a series of order 2 or more, got order 1.")
    if kind == "all" and ax is None:
        kinds = ["h1", "h2", "diagonal", "response"] if series.order > 1 else ["h1", "response"]
        axes = list(create_subplots(len(kinds) // 2, 2, (10.5, 1.8 * len(kinds))))
    else:
        kinds, axes = ["response" if kind == "all" else kind], [get_or_create_axes(ax)]
    for panel_kind, panel in zip(kinds, axes, strict=True):
        plotters[panel_kind](series, panel, output)
        if series.around.any():
            subtitle = fill(f"about {series.format_expansion_point()}", width=45)
            panel.set_title(f"{panel.get_title()}\n{escape_label(subtitle)}")
    return axes[0]


def _plot_diagonal(series: VolterraSeries, ax: Axes, degree: int, output: int) -> None:
    terms = series.terms
    values = series.to_polynomial().compute_diagonal(degree)[:, output]
    ax.axhline(0, color="0.7", linewidth=0.8)
    if terms.memory == 0:
        ax.bar(range(len(values)), values, color=get_color(0))
        set_tick_labels(ax.xaxis, series.feature_names, rotation=45, ha="right")
        ax.set_xlabel("input")
        return
    for index, name in enumerate(terms.input_names):
        mask, label = terms.inputs == index, escape_label(name)
        ax.plot(terms.lags[mask], values[mask], ".-", color=get_color(index), label=label)
    ax.set_xlabel("lag (samples)")
    ax.locator_params(axis="x", integer=True)
    if len(terms.input_names) <= 7:
        ax.legend(frameon=False)


def _plot_h1(series: VolterraSeries, ax: Axes, output: int) -> None:
    _plot_diagonal(series, ax, 1, output)
    unit = f"{escape_label(series.output_names[output])} / input"
    ax.set(title="First-order kernel", ylabel=f"h1 ({unit})")


def _plot_h2_diagonal(series: VolterraSeries, ax: Axes, output: int) -> None:
    _plot_diagonal(series, ax, 2, output)
    unit = f"{escape_label(series.output_names[output])} / input²"
    ax.set(title="Diagonal of the second-order kernel", ylabel=f"h2[j, j] ({unit})")


def _plot_h2(series: VolterraSeries, ax: Axes, output: int) -> None:
    plot_signed_image(ax, series.kernel(2, output), "h2", origin="lower")
    has_one_input = len(series.terms.input_names) == 1
    tick_labels = series.terms.lags.tolist() if has_one_input else series.feature_names
    rotation, alignment = (0, "center") if has_one_input else (45, "right")
    set_tick_labels(ax.xaxis, tick_labels, 8, rotation=rotation, ha=alignment)
    set_tick_labels(ax.yaxis, tick_labels, 8)
    label = "lag (samples)" if has_one_input else "term"
    ax.set(title="Second-order kernel", xlabel=label, ylabel=label)


def _plot_response(series: VolterraSeries, ax: Axes, output: int) -> None:
    row_indices, model_output, partial_sums = series.response
    ax.plot(row_indices, model_output[:, output], color="0.75", linewidth=4, label="model")
    for index, values in enumerate(partial_sums):
        label = f"up to order {index + 1}" if index else "linear part"
        ax.plot(row_indices, values[:, output], color=get_color(index), linewidth=1, label=label)
    ax.set(title="Response", xlabel="row", ylabel=escape_label(series.output_names[output]))
    low, high = ax.get_ylim()
    ax.set_ylim(low, high + 0.2 * (high - low))
    ax.legend(frameon=False, fontsize="small", ncols=2, loc="upper center")


def _plot_frequency_response(series: VolterraSeries, ax: Axes, output: int) -> None:
    frequencies = np.geomspace(0.1 / (series.terms.memory + 1), 0.5, 300)
    for index, name in enumerate(series.terms.input_names):
        h1 = series.frequency_response(frequencies, inputs=index, output=output)
        ax.loglog(frequencies, np.abs(h1), color=get_color(index), label=escape_label(name))
    ax.locator_params(axis="x", subs=(1, 3))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter("")
    ax.set(title="Linear frequency response", xlabel="frequency (cycles / sample)", ylabel="|H1|")
    ax.legend(frameon=False)
