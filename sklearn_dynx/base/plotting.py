"""Shared plotting utilities: axes, colors and label escaping."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sklearn_dynx.base.types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's color-blind-safe palette.
COLORS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#999999"]


def get_color(index: int) -> str:
    """Return the color of the series at `index`. The palette repeats."""
    return COLORS[index % len(COLORS)]


def escape_label(text: object) -> str:
    """Escape `$` (mathtext) and a leading underscore, which hides a legend entry."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def get_or_create_axes(ax: Axes | None = None, size: tuple[float, float] = (6.4, 4.2)) -> Axes:
    """Return `ax`, or the axes of a new figure."""
    return create_subplots(1, 1, size)[0] if ax is None else ax


def create_subplots(
    n_rows: int, n_columns: int, size: tuple[float, float], **options: Any
) -> list[Axes]:
    """Return the axes of a new figure, row by row."""
    import matplotlib.pyplot as plt

    _, axes = plt.subplots(
        n_rows, n_columns, figsize=size, layout="constrained", squeeze=False, **options
    )
    return list(axes.ravel())


def plot_signed_image(ax: Axes, values: Array, label: str, **options: Any) -> None:
    """Plot an image with a diverging color map centered at zero, and a color bar."""
    limit = float(np.nanmax(np.abs(values), initial=0.0)) or 1.0
    options = {"aspect": "auto", "interpolation": "nearest"} | options
    image = ax.imshow(values, cmap="RdBu_r", vmin=-limit, vmax=limit, **options)
    ax.figure.colorbar(image, ax=ax, label=label)


def set_tick_labels(
    axis: Any, names: Sequence[object], max_labels: int = 12, **options: Any
) -> None:
    """Label the ticks 0, 1, ... with `names`, subsampled to at most `max_labels` labels."""
    indices = range(0, len(names), -(-len(names) // max_labels))
    axis.set_ticks(list(indices), [escape_label(names[index]) for index in indices], **options)
