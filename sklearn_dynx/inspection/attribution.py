"""The additive attribution of each prediction to the features."""

from dataclasses import dataclass, replace
from functools import partial
from math import ceil, prod
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sklearn_dynx.base.explanation import Explanation
from sklearn_dynx.base.formatting import format_count, format_list, format_percent, format_score
from sklearn_dynx.base.limits import MAX_TABLE_BYTES, check_memory
from sklearn_dynx.base.plotting import escape_label, get_color, get_or_create_axes
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.columns import find_index
from sklearn_dynx.data.feature_groups import FeatureGroups
from sklearn_dynx.inspection import feature_plots as plots
from sklearn_dynx.inspection.direction import estimate_effect_signs

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_BEESWARM_ROWS = 1_000
# Below this median R², LIME's surrogates miss most of the model's local variance.
MIN_LOCAL_R2 = 0.5
METHOD_TITLES = {
    "exact": "Exact Shapley values",
    "sampling": "Sampled Shapley values",
    "lime": "LIME values",
}


def check_attribution_size(shape: tuple[int, int, int]) -> None:
    """Raise if values of shape (n_rows, n_players, n_outputs) exceed the memory limit."""
    check_memory("The values", prod(shape), MAX_TABLE_BYTES, "Explain fewer rows, or set groups.")


@dataclass(repr=False, eq=False)
class Attribution(Explanation):
    """`prediction = base_values + values.sum(axis=1)`, in the units of the output.

    `ShapleyExplainer` and `LimeExplainer` return it. Arrays have a last axis for outputs or
    classes only if there are several.

    Attributes
    ----------
    values : ndarray of shape (n_rows, n_players)
        The contribution of each feature to each row's output.
    base_values : ndarray of shape (n_rows,)
        The mean output on the background; for LIME, the prediction minus the sum of values.
    prediction : ndarray of shape (n_rows,)
    method : str
        "exact", "sampling" or "lime".
    standard_error : ndarray of shape (n_rows, n_players) or None
        The sampling error, given the background; zero for exact values, None for LIME.
    slopes : ndarray of shape (n_rows, n_players) or None
        The slope of each LIME surrogate with respect to each feature.
    local_prediction, local_fidelity : ndarray of shape (n_rows,) or None
        Each LIME surrogate's value at its row, and its weighted R² around it.
    data : ndarray of shape (n_rows, n_players)
        Each feature's value; a group's mean. `usual` is its mean on the background.
    settled : ndarray of int
        The indices of the rows after the warm-up, in time order. Summaries and plots use these.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_dynx import ShapleyExplainer, TDNNRegressor
    >>> u = np.random.default_rng(0).normal(size=(200, 2))
    >>> model = TDNNRegressor(3, ()).fit(u, np.roll(u[:, 1], 2))
    >>> attribution = ShapleyExplainer().fit(model, u).explain()
    >>> "raising `x1` 2 steps back raises the output" in str(attribution)
    True
    >>> attribution.by_input().feature_names
    ['x0', 'x1']
    """

    values: Array
    base_values: Array
    prediction: Array
    method: str
    players: FeatureGroups
    output_names: list[str]
    classifies: bool
    data: Array
    usual: Array
    settled: Array
    index: pd.Index | None = None
    standard_error: Array | None = None
    slopes: Array | None = None
    local_prediction: Array | None = None
    local_fidelity: Array | None = None

    @property
    def feature_names(self) -> list[str]:
        """The name of each player."""
        return self.players.names

    def mean_size(self, output: Any = None) -> Array:
        """Return each feature's mean absolute value after the warm-up, for one output."""
        return np.abs(self._select_output(self.values, output)[self.settled]).mean(axis=0)

    def by_input(self) -> Attribution:
        """Return the values summed over each input's lags, or each channel's segments."""
        return self._sum_by_group(self.players.group_by("input"))

    def by_lag(self) -> Attribution:
        """Return the values summed over the inputs at each lag, or time segment."""
        return self._sum_by_group(self.players.group_by("lag"))

    def _sum_by_group(self, players: FeatureGroups) -> Attribution:
        errors = self.standard_error
        return replace(
            self,
            values=players.total(self.values),
            data=players.compute_mean_values(self.data),
            usual=players.compute_mean_values(self.usual[None])[0],
            # An upper bound, because the covariances of the errors are not stored.
            standard_error=None if errors is None else players.total(errors),
            slopes=None if self.slopes is None else players.total(self.slopes),
            players=players.compose(self.players),
        )

    def signature(self) -> pd.Series:
        """Return each feature's mean absolute value, over all outputs."""
        magnitudes = [self.mean_size(output) for output in range(len(self.output_names))]
        return pd.Series(np.mean(magnitudes, axis=0), self.feature_names)

    def to_frame(self) -> pd.DataFrame:
        """Return the values, with a column for each feature, or each (output, feature)."""
        if self.values.ndim == 2:
            return pd.DataFrame(self.values, self.index, self.feature_names)
        columns = pd.MultiIndex.from_product(
            [self.output_names, self.feature_names], names=["output", "feature"]
        )
        values = self.values.transpose(0, 2, 1).reshape(len(self.values), -1)
        return pd.DataFrame(values, self.index, columns)

    def summary(self, output: Any = None) -> str:
        """Describe the most important features for one output, and their effect's direction."""
        players, magnitudes = self.players, self.mean_size(output)
        name = plots.describe_output(self.output_names, self._find_output(output), self.classifies)
        title = METHOD_TITLES.get(self.method, self.method)
        sentences = [
            f"{title} of {format_count(len(players), 'feature')} for {name}, "
            f"on {format_count(len(self.settled), 'row')}."
        ]
        poor_r2 = self._find_poor_r2(output, self.settled)
        if poor_r2 is not None:
            warning = (
                f"The local linear fit is poor (median R² {poor_r2:.2f}), so these values are "
                "unreliable; `ShapleyExplainer` does not assume local linearity."
            )
            sentences.insert(0, warning)
        if not magnitudes.any():
            return " ".join([*sentences, "All values are zero."])
        sentences.append(f"The largest shares go to {_format_shares(players, magnitudes)}.")
        if 1 < len(set(players.inputs)) < len(players):
            inputs = self.by_input()
            shares = _format_shares(inputs.players, inputs.mean_size(output))
            sentences.append(f"By input: {shares}.")
        if poor_r2 is None:
            get_sign = partial(self._estimate_effect_sign, output)
            sentences += plots.describe_effects(players, magnitudes, get_sign, name)
        if self.method == "sampling" and self.standard_error is not None:
            errors = self._select_output(self.standard_error, output)[self.settled]
            relative_error = format_percent(errors.mean(axis=0).sum() / magnitudes.sum())
            sentences.append(f"The standard errors are {relative_error} of the values.")
        if self.local_fidelity is not None:
            r2 = self._select_output(self.local_fidelity, output)[self.settled]
            sentences.append(
                f"The local surrogates have a median R² of {format_score(float(np.median(r2)))}, "
                f"and a minimum of {format_score(r2.min())}."
            )
        return " ".join(sentences)

    def _find_poor_r2(self, output: Any, rows: Array) -> float | None:
        """Return the median R² of LIME's surrogates at `rows` if it is below `MIN_LOCAL_R2`."""
        if self.local_fidelity is None:
            return None
        median = float(np.median(self._select_output(self.local_fidelity, output)[rows]))
        return median if median < MIN_LOCAL_R2 else None

    def _estimate_effect_sign(self, output: Any, player: int) -> float:
        deltas = self.data[self.settled, player] - self.usual[player]
        effects = self._select_output(self.values, output)[self.settled, player]
        return estimate_effect_signs(deltas, effects[:, None], is_paired=self.slopes is not None)[0]

    def plot(
        self,
        ax: Axes | None = None,
        kind: str = "bar",
        *,
        output: Any = None,
        row: int | None = None,
        max_features: int = 15,
    ) -> Axes:
        """Plot the values.

        Parameters
        ----------
        ax : Axes, default=None
            The axes to draw on; by default a new figure.
        kind : {"bar", "lags", "image", "beeswarm", "waterfall"}, default="bar"
            The mean absolute values as bars, as a profile over lags or time, or as an
            input-by-lag image; every row's value; or the decomposition of one prediction.
        output : int or str, default=None
            The output or class; by default the first, or the second of two classes.
        row : int, default=None
            The index of the waterfall's row; by default the first after the warm-up.
        max_features : int, default=15
            The maximum number of features to show.

        Returns
        -------
        ax : Axes
        """
        find_index(kind, ["bar", "lags", "image", "beeswarm", "waterfall"], "kind of plot")
        ax, magnitudes = get_or_create_axes(ax), self.mean_size(output)
        name = escape_label(self.output_names[self._find_output(output)])
        name = f"P({name})" if self.classifies else name
        label, rows = f"mean |effect| on {name}", self.settled
        if kind == "bar":
            plots.plot_bars(ax, self.players, magnitudes, label, max_features)
        elif kind == "lags":
            plots.plot_profile(ax, self.players, magnitudes, label)
        elif kind == "image":
            plots.plot_image(ax, self.players, magnitudes, label)
        elif kind == "beeswarm":
            self._plot_beeswarm(ax, output, plots.select_largest(magnitudes, max_features))
            ax.set_xlabel(f"effect on {name}")
        else:
            rows = np.array([rows[0] if row is None else row])
            self._plot_waterfall(ax, output, rows[0], max_features)
            ax.set_xlabel(name)
        if (poor_r2 := self._find_poor_r2(output, rows)) is not None:
            ax.set_xlabel(f"{ax.get_xlabel()}\nUnreliable: poor local fit (R² {poor_r2:.2f})")
        return ax

    def _plot_beeswarm(self, ax: Axes, output: Any, top_players: Array) -> None:
        rows = self.settled[:: ceil(len(self.settled) / MAX_BEESWARM_ROWS)]
        selection = np.ix_(rows, top_players)
        values = self._select_output(self.values, output)[selection]
        bins = pd.DataFrame((values - values.min()) * 80 // (np.ptp(values) or 1))
        # The points in one bin are stacked alternately above and below the feature's line.
        rank_in_bin = np.column_stack([bins.groupby(column).cumcount() for column in bins])
        offsets = (rank_in_bin + 1) // 2 * (-1.0) ** rank_in_bin
        offsets *= 0.4 / np.maximum(np.abs(offsets).max(axis=0), 4)
        quantiles = pd.DataFrame(self.data[selection]).rank(pct=True).fillna(0.5).to_numpy()
        y = np.arange(len(top_players)) + offsets
        points = ax.scatter(values, y, 6, quantiles.ravel(), vmin=0, vmax=1)
        colorbar = ax.figure.colorbar(points, ax=ax, label="the feature's value")
        colorbar.set_ticks([0, 1], labels=["low", "high"])
        ax.axvline(0, color="0.6", linewidth=0.8, zorder=0)
        plots.set_row_labels(ax, [self.feature_names[player] for player in top_players])

    def _plot_waterfall(self, ax: Axes, output: Any, row: int, max_features: int) -> None:
        values = self._select_output(self.values, output)[row]
        base = self._select_output(self.base_values, output)[row]
        top_players = plots.select_largest(np.abs(values), max_features)
        suffixes = ["" if np.isnan(value) else f" = {value:.3g}" for value in self.data[row]]
        names = [self.feature_names[player] + suffixes[player] for player in top_players]
        steps = values[top_players]
        if len(steps) < len(values):
            names.append(format_count(len(values) - len(steps), "other"))
            steps = np.append(steps, values.sum() - steps.sum())
        ends = base + np.cumsum(steps[::-1])[::-1]
        colors = [get_color(int(step > 0)) for step in steps]
        bars = ax.barh(np.arange(len(steps)), steps, 0.7, ends - steps, color=colors)
        ax.bar_label(bars, [f"{step:+.3g}" for step in steps], padding=2, size=8)
        ax.axvline(base, color="0.5", linestyle=":", label=f"base {base:.4g}")
        ax.axvline(ends[0], color="0.2", linestyle="--", label=f"prediction {ends[0]:.4g}")
        ax.use_sticky_edges = False
        ax.margins(x=0.25)
        ax.legend(frameon=False, ncols=2, loc="lower left", bbox_to_anchor=(0, 1))
        plots.set_row_labels(ax, names)

    def _find_output(self, output: Any) -> int:
        if output is None:
            return plots.get_default_output(self.output_names, self.classifies)
        return find_index(output, self.output_names, "output")

    def _select_output(self, values: Array, output: Any) -> Array:
        index = self._find_output(output)
        return values if len(self.output_names) == 1 else values[..., index]


def _format_shares(players: FeatureGroups, magnitudes: Array) -> str:
    """List the top features, each with its fraction of the sum of `magnitudes`."""
    shares, top_players = magnitudes / magnitudes.sum(), plots.select_top_features(magnitudes)
    items = [f"{players.describe_group(p)} ({format_percent(shares[p])})" for p in top_players]
    return format_list(items)
