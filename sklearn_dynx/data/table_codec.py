"""The `DataCodec` of tables."""

from typing import Any

import numpy as np

from sklearn_dynx.base.types import Array
from sklearn_dynx.data.alignment import align_columns
from sklearn_dynx.data.codecs import BaseCodec, apply_grouping
from sklearn_dynx.data.columns import ColumnSchema, check_columns, get_column_names
from sklearn_dynx.data.containers import get_column_labels, to_pandas
from sklearn_dynx.data.feature_groups import FeatureGroups
from sklearn_dynx.data.table_format import TableFormat, fill_missing_numbers


class TableCodec(BaseCodec):
    """Rows of floats, or of objects if some column is not numeric."""

    def __init__(self, X: Any) -> None:
        self.schema, self.labels = ColumnSchema(), get_column_labels(X)
        check_columns(self.schema, X, reset=True)
        # A table has no time axis, also when `read_signals` reads it for a Volterra series.
        self.schema.time_column_ = self.schema.sampling_step_ = None
        self.format, self.container_type = TableFormat.from_table(X), type(X)

    def encode(self, X: Any) -> Array:
        """Validate X and return its rows, with the columns in the order seen in `fit`."""
        X = align_columns(fill_missing_numbers(X), self.labels)
        check_columns(self.schema, X, reset=False)
        if type(X) is self.container_type:
            return self.format.to_rows(X)
        X = to_pandas(X)
        return TableFormat.from_table(X).to_rows(X)

    def decode(self, rows: Array) -> Any:
        """Return rows in the container, dtypes and column labels of the user's X."""
        return self.format.from_rows(rows)

    def make_feature_groups(self, groups: Any = None) -> FeatureGroups:
        """Return the columns, or groups of them."""
        features = FeatureGroups.from_columns(get_column_names(self.schema))
        return apply_grouping(features, groups, list(np.arange(len(features))[:, None]))
