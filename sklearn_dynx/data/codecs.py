"""What the codecs of all kinds of data share."""

from numbers import Integral
from typing import Any

from sklearn_dynx.base.types import Array
from sklearn_dynx.data.feature_groups import FeatureGroups


class BaseCodec:
    """The part of a `DataCodec` that is common to data with independent rows."""

    @staticmethod
    def make_splitter(n_splits: int) -> Any:
        """Return the number of folds: the rows are independent."""
        return n_splits


def apply_grouping(features: FeatureGroups, groups: Any, by_column: list[Array]) -> FeatureGroups:
    """Group the finest `features`, of which `by_column` lists those of each column of X."""
    match groups:
        case None | "point":
            return features
        case str():
            return features.group_by(groups).compose(features)
        case Integral():
            raise ValueError(f'groups={groups} counts the segments of curves; pass kind="curves".')
    return features.apply_groups(groups, by_column)
