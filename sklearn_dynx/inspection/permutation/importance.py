"""The result of permutation importance."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from sklearn_dynx.base.explanation import Explanation
from sklearn_dynx.base.formatting import format_count, format_list
from sklearn_dynx.base.plotting import escape_label, get_or_create_axes
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.columns import find_index
from sklearn_dynx.data.feature_groups import FeatureGroups
from sklearn_dynx.inspection import feature_plots as plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(repr=False, eq=False)
class Importance(Explanation):
    """The loss (the decrease in score) when each feature is shuffled.

    `PermutationExplainer` returns it.

    Attributes
    ----------
    per_target : ndarray of shape (n_targets, n_players, n_repeats)
        The losses for each of `target_names`. The first axis has length 1 if there is one
        target, or if the scorer returns one number for all targets.
    scoring : str
        The name of the score.
    baseline_score : float
        The score on the unshuffled rows.
    directions : ndarray of shape (n_players, n_outputs)
        The correlation between the change of a feature and that of each output. It is
        measured for the 8 most important features, and NaN for the others.
    effect_signs : ndarray of shape (n_players, n_outputs) or None
        1 or -1 if the rows show that raising a feature raises or lowers an output, 0 if it
        does both, and NaN if that is undetermined.
    n_rows : int
        The number of shuffled rows.
    on_training_rows : bool
        Whether the model is known to have been trained on those rows.
    members : ndarray of shape (n_members, n_players) or None
        The mean importance for each member of an ensemble, if `interval` includes their variance.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LinearRegression
    >>> from sklearn_dynx import PermutationExplainer
    >>> X = np.random.default_rng(0).normal(size=(300, 2))
    >>> model = LinearRegression().fit(X, -X[:, 1])
    >>> importance = PermutationExplainer().fit(model, X, -X[:, 1]).explain()
    >>> print(importance.importances_mean.round(), importance.interval.shape)
    [0. 2.] (2, 2)
    >>> "raising `x1` lowers the output" in str(importance)
    True
    """

    per_target: Array
    players: FeatureGroups
    target_names: list[str]
    output_names: list[str]
    classifies: bool
    scoring: str
    baseline_score: float
    directions: Array
    n_rows: int
    on_training_rows: bool = False
    members: Array | None = None
    effect_signs: Array | None = None

    @property
    def feature_names(self) -> list[str]:
        """The name of each player."""
        return self.players.names

    @property
    def importances(self) -> Array:
        """The loss in each repeat, of shape (n_players, n_repeats); the mean over targets."""
        return self.per_target.mean(axis=0)

    @property
    def importances_mean(self) -> Array:
        """The mean loss of each player."""
        return self.importances.mean(axis=1)

    @property
    def importances_std(self) -> Array:
        """The standard deviation of each player's loss over the repeats."""
        return self.importances.std(axis=1)

    @property
    def interval(self) -> Array:
        """The 95% confidence interval of each mean, of shape (n_players, 2); NaN for one repeat.

        It reflects the variance between permutations, and that between `members`.
        """
        n_repeats = self.per_target.shape[2]
        standard_error = self.importances_std / np.sqrt(max(n_repeats - 1, 1))
        half_width = stdtrit(n_repeats - 1, 0.975) * standard_error
        if self.members is not None:
            member_std = self.members.std(axis=0, ddof=1)
            half_width = np.hypot(half_width, stdtrit(len(self.members) - 1, 0.975) * member_std)
        return self.importances_mean[:, None] + np.outer(half_width, [-1, 1])

    def for_target(self, target: int | str) -> Importance:
        """Return the importance for one of several targets, by index or name."""
        index = find_index(target, self.target_names, "separately scored target")
        # A classifier's outputs are classes, so they do not correspond to its targets.
        signs = None if self.classifies else self.effect_signs
        return replace(
            self,
            per_target=self.per_target[[index]],
            target_names=[],
            output_names=[self.target_names[index]],
            directions=self.directions[:, [index]] * (np.nan if self.classifies else 1),
            effect_signs=None if signs is None else signs[:, [index]],
            baseline_score=np.nan,
            members=None,
        )

    def by_input(self) -> Importance:
        """Return the losses summed over each input's lags, which were shuffled separately."""
        return self._sum_by_group(self.players.group_by("input"))

    def by_lag(self) -> Importance:
        """Return the losses summed over the inputs at each lag, or time segment."""
        return self._sum_by_group(self.players.group_by("lag"))

    def _sum_by_group(self, players: FeatureGroups) -> Importance:
        return replace(
            self,
            per_target=players.total(self.per_target),
            players=players.compose(self.players),
            directions=np.full((len(players), len(self.output_names)), np.nan),
            effect_signs=None,
            members=None if self.members is None else players.total(self.members),
        )

    def signature(self) -> pd.Series:
        """Return each feature's mean importance."""
        return pd.Series(self.importances_mean, self.feature_names)

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each feature: its mean importance and interval, and each target's."""
        low, high = self.interval.T
        frame = self.players.to_frame().assign(importance=self.importances_mean, low=low, high=high)
        for name, losses in zip(self.target_names, self.per_target, strict=False):
            frame[f"importance for {name}"] = losses.mean(axis=1)
        return frame

    def summary(self) -> str:
        """Describe the most important features, and the direction of their effect."""
        players, means = self.players, self.importances_mean
        repeats = format_count(self.per_target.shape[2], "time")
        sentences = [
            f"The importance of {format_count(len(players), 'feature')}, each shuffled "
            f"{repeats} on {format_count(self.n_rows, 'row')}.",
            f"The score is {self.scoring}."
            if np.isnan(self.baseline_score)
            else f"The score ({self.scoring}) is {self.baseline_score:.4g}.",
        ]
        if top_players := plots.select_top_features(means):
            losses = [f"{players.describe_group(p)} ({means[p]:.3g})" for p in top_players]
            sentences.append(f"It falls most without {format_list(losses)}.")
        # The interval of a single repeat is NaN, which does not exclude a feature.
        is_significant = ~(self.interval[:, 0] <= 0) & (means > 1e-12 * np.abs(means).max())
        sentences.append(
            f"The loss is above zero, at 95% confidence, for {is_significant.sum():,} of them."
        )
        output = plots.get_default_output(self.output_names, self.classifies)
        name = plots.describe_output(self.output_names, output, self.classifies)
        if self.effect_signs is not None:
            get_sign = self.effect_signs[:, output].item
            sentences += plots.describe_effects(players, means * is_significant, get_sign, name)
        if self.members is not None:
            sentences.append(f"The intervals include the spread of {len(self.members)} members.")
        if self.on_training_rows:
            sentences.append(
                "It was computed on the model's training rows, so it includes overfitting; "
                "explain held-out rows to see which features generalize."
            )
        return " ".join(sentences)

    def plot(self, ax: Axes | None = None, kind: str = "bar", *, max_features: int = 15) -> Axes:
        """Plot the importances.

        Parameters
        ----------
        ax : Axes, default=None
            The axes to draw on; by default a new figure.
        kind : {"bar", "beeswarm", "lags", "image"}, default="bar"
            Bars with their intervals; the same with a dot for each repeat; a profile over
            lags or time; or an input-by-lag image.
        max_features : int, default=15
            The maximum number of bars.

        Returns
        -------
        ax : Axes
        """
        find_index(kind, ["bar", "beeswarm", "lags", "image"], "kind of plot")
        ax, players, means = get_or_create_axes(ax), self.players, self.importances_mean
        label = f"loss of {escape_label(self.scoring)}"
        if kind == "lags":
            plots.plot_profile(ax, players, means, label, self.interval)
        elif kind == "image":
            plots.plot_image(ax, players, means, label)
        else:
            top_players = plots.plot_bars(ax, players, means, label, max_features, self.interval)
            if kind == "beeswarm":
                jitter = np.linspace(-0.25, 0.25, self.per_target.shape[2])
                y = np.arange(len(top_players))[:, None] + jitter
                ax.scatter(self.importances[top_players], y, 6, "#E69F00", zorder=3)
        return ax
