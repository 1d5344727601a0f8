"""The features of an explanation: terms, columns, time segments, or groups of them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from sklearn_dynx.base.formatting import format_count
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.curves import CurveLayout
from sklearn_dynx.data.lags import Terms

HISTORY_FEATURE_NAME = "earlier history"


@dataclass(frozen=True, eq=False)
class FeatureGroups:
    """A partition of a model's columns into features, which are the players of a Shapley game.

    Attributes
    ----------
    names : list of str
    owner : ndarray of shape (n_columns,)
        The index of the feature that each column belongs to.
    inputs : list of str or None
        The input or channel of each feature; None if it has several.
    coordinates : ndarray of shape (n_features,)
        The lag or time of each feature; NaN if it has none.
    axis : str or None
        What `coordinates` measures: "lag", the name of a curve's time, or None for a table.
    """

    names: list[str]
    owner: Array
    inputs: list[str | None]
    coordinates: Array
    axis: str | None

    @classmethod
    def from_terms(cls, terms: Terms, n_history: int) -> FeatureGroups:
        """Make a feature of each input at each lag, and one of the `n_history` further columns."""
        has_history = bool(n_history)
        names = terms.names + [HISTORY_FEATURE_NAME] * has_history
        owner = np.append(np.arange(len(terms)), np.full(n_history, len(terms)))
        inputs = [terms.input_names[j] for j in terms.inputs] + [None] * has_history
        return cls(names, owner, inputs, np.append(terms.lags, [np.nan] * has_history), "lag")

    @classmethod
    def from_columns(cls, names: list[str]) -> FeatureGroups:
        """Make a feature of each column of a table."""
        return cls(names, np.arange(len(names)), list(names), np.full(len(names), np.nan), None)

    @classmethod
    def from_segments(cls, layout: CurveLayout, n_segments: int) -> FeatureGroups:
        """Split each channel of a curve into segments with equal numbers of points."""
        segments = np.array_split(layout.grid, min(n_segments, len(layout.grid)))
        spans = [f"{s[0]:.6g} to {s[-1]:.6g}" if len(s) > 1 else f"{s[0]:.6g}" for s in segments]
        prefixes = [f"{name}, " if len(layout.channels) > 1 else "" for name in layout.channels]
        names = [f"{prefix}{layout.time_name} {span}" for prefix in prefixes for span in spans]
        owner = np.repeat(np.arange(len(names)), [len(s) for s in segments] * len(prefixes))
        inputs: list[str | None] = [name for name in layout.channels for _ in segments]
        centers = np.tile([segment.mean() for segment in segments], len(prefixes))
        return cls(names, owner, inputs, centers, layout.time_name)

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def membership(self) -> csr_array:
        """The indicator matrix, of shape (n_features, n_columns)."""
        columns = np.arange(len(self.owner))
        return csr_array((np.ones(len(columns)), (self.owner, columns)))

    def get_columns(self, feature: int) -> Array:
        """Return the column indices of a feature."""
        return self.membership.indices[slice(*self.membership.indptr[feature : feature + 2])]

    def total(self, values: Array) -> Array:
        """Sum the second axis of `values` from columns into features."""
        if np.array_equal(self.owner, np.arange(len(self))):
            return values
        by_column = np.moveaxis(values, 1, 0)
        sums = self.membership @ by_column.reshape(len(by_column), -1)
        return np.moveaxis(sums.reshape(len(self), *by_column.shape[1:]), 0, 1)

    def compute_mean_values(self, rows: Array) -> Array:
        """Return each feature's mean value in each row; NaN for text, or for mixed inputs."""
        if rows.dtype == object:
            numbers = pd.DataFrame(rows, dtype=object).apply(pd.to_numeric, errors="coerce")
            rows = numbers.to_numpy(dtype=float, na_value=np.nan)
        means = self.total(rows) / np.bincount(self.owner)
        is_mixed = np.array([name is None for name in self.inputs]) & (self.axis is not None)
        return np.where(is_mixed, np.nan, means)

    def merge(self, keys: list[Any], names: Mapping[Any, str] | None = None) -> FeatureGroups:
        """Merge the features that have the same key. The result's columns are these features."""
        names = names or {}
        indices = {key: index for index, key in enumerate(dict.fromkeys([*names, *keys]))}
        owner = np.array([indices[key] for key in keys])
        groups = pd.DataFrame({"input": self.inputs, "coordinate": self.coordinates}).groupby(owner)
        common = groups.first().where(groups.nunique(dropna=False) == 1)
        inputs = [name if isinstance(name, str) else None for name in common.input]
        merged_names = [names.get(key, key) for key in indices]
        return FeatureGroups(merged_names, owner, inputs, common.coordinate.to_numpy(), self.axis)

    def group_by(self, attribute: str) -> FeatureGroups:
        """Merge these features by "input", or by "lag", which for curves is the time."""
        if attribute == "input":
            return self.merge([i or name for i, name in zip(self.inputs, self.names, strict=True)])
        if not np.isfinite(self.coordinates).any():
            raise ValueError("These features have no lags or times to be summed by.")
        pairs = zip(self.coordinates, self.names, strict=True)
        return self.merge([name if np.isnan(c) else f"{self.axis} {c:.6g}" for c, name in pairs])

    def compose(self, finer: FeatureGroups) -> FeatureGroups:
        """Return these features, whose columns are the features of `finer`, on its columns."""
        return replace(self, owner=self.owner[finer.owner])

    def apply_groups(self, groups: Any, by_column: list[Array]) -> FeatureGroups:
        """Merge features as `groups` defines; `by_column` lists those of each column of X.

        A feature in no group is unchanged.
        """
        if not isinstance(groups, Mapping):
            groups = {f"group {index}": members for index, members in enumerate(groups)}
        pairs = zip(self.inputs, self.coordinates, strict=True)
        features_by_member: dict[Any, Any] = dict(enumerate(by_column))
        features_by_member |= pd.Series(self.inputs).groupby(pd.Series(self.inputs)).indices
        features_by_member |= {pair: [index] for index, pair in enumerate(pairs)}
        features_by_member |= {name: [index] for index, name in enumerate(self.names)}
        # A group's key is a tuple, so that it cannot collide with the name of a feature.
        keys: list[Any] = list(self.names)
        for group, members in groups.items():
            members = [members] if np.isscalar(members) else list(members)
            if not members:
                raise ValueError(f"Group {group!r} is empty.")
            for member in members:
                if isinstance(member, list) or not len(features_by_member.get(member, ())):
                    raise ValueError(
                        f"Group {group!r} has the unknown member {member!r}. Members are "
                        f"column indices of X, inputs, or features such as {self.names[:3]}."
                    )
                for feature in features_by_member[member]:
                    if isinstance(keys[feature], tuple) and keys[feature] != (group,):
                        raise ValueError(
                            f"Groups {keys[feature][0]!r} and {group!r} overlap: both have "
                            f"{self.names[feature]!r}."
                        )
                    keys[feature] = (group,)
        return self.merge(keys, {(group,): str(group) for group in groups}).compose(self)

    def describe_group(self, feature: int) -> str:
        """Return the name of a feature, formatted for a summary."""
        name, lag = self.inputs[feature], self.coordinates[feature]
        if self.axis != "lag" or name is None or np.isnan(lag):
            return f"`{self.names[feature]}`"
        return f"`{name}` {format_count(int(lag), 'step')} back" if lag else f"`{name}` now"

    def to_frame(self) -> pd.DataFrame:
        """Return each feature's name and, except for a table, its input and its lag or time."""
        frame = pd.DataFrame({"feature": self.names})
        if self.axis is not None:
            frame["input"] = self.inputs
            frame["lag" if self.axis == "lag" else "time"] = self.coordinates
        return frame
