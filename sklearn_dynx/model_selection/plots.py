"""Plot the result of `compare_explainers`."""

from math import ceil
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sklearn_dynx.base import plotting

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_comparison(table: pd.DataFrame, score: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw each explainer's mean score as a bar, with a dot for each fold.

    Parameters
    ----------
    table : pandas.DataFrame
        From `compare_explainers`.
    score : str, default=None
        The column to draw. By default, a panel for each score, or the first score on `ax`.
    ax : Axes, default=None

    Returns
    -------
    ax : Axes

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_dynx import plot_comparison
    >>> table = pd.DataFrame({"explainer": ["a", "b"], "fold": 0, "deletion": [0.7, 0.1]})
    >>> plot_comparison(table).get_xlabel()
    'deletion'
    """
    scores = table.select_dtypes("number").dropna(axis=1, how="all")
    columns = [score] if score else [c for c in scores if c not in ("fold", "model_score")]
    codes, names = pd.factorize(table.explainer)
    if ax is None and len(columns) > 1:
        row_count = ceil(len(columns) / 3)
        figure_size = 11, row_count * (1.2 + 0.35 * len(names))
        axes = plotting.create_subplots(row_count, 3, figure_size, sharey=True)
    else:
        axes = [plotting.get_or_create_axes(ax)]
    for panel in axes[len(columns) :]:
        panel.set_axis_off()
    colors = ["0.7" if name == "random" else plotting.get_color(0) for name in names]
    for panel, column in zip(axes, columns, strict=False):
        panel.barh(np.arange(len(names)), table[column].groupby(codes).mean(), 0.7, color=colors)
        panel.scatter(table[column], codes, 12, plotting.get_color(4), zorder=3)
        plotting.set_tick_labels(panel.yaxis, list(names), len(names))
        label = "time (s)" if column == "time" else plotting.escape_label(column)
        panel.set(xlabel=label, ylim=(len(names) - 0.4, -0.6))
    return axes[0]
