"""Find the columns of X that a fitted model treats as categories."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import (
    Binarizer,
    KBinsDiscretizer,
    OneHotEncoder,
    OrdinalEncoder,
    TargetEncoder,
)

from sklearn_dynx.base._compat import safe_indexing
from sklearn_dynx.base.composition import flatten_steps, iterate_children
from sklearn_dynx.base.types import Array

# The source of a column that is not one column of X.
DERIVED = -1


def find_encoded_columns(model: Any, names: list[str]) -> list[str]:
    """Return those of X's column `names` that reach a one-hot, ordinal or target encoder."""
    encoded: set[int] = set()
    _trace_columns(model, pd.Series(np.arange(len(names)), names), encoded)
    return [name for column, name in enumerate(names) if column in encoded]


def _trace_columns(model: Any, sources: pd.Series, encoded: set[int]) -> pd.Series:
    """Map the source in X of each input column to that of each output column.

    The sources of the columns that an encoder receives are added to `encoded`.
    """
    for step in flatten_steps(model):
        if (names := getattr(step, "feature_names_in_", None)) is not None:
            if len(names) == len(sources):
                sources = sources.set_axis(names)
            else:  # A `ColumnTransformer` accepts X without the columns that it drops.
                sources = sources[~sources.index.duplicated()].reindex(names, fill_value=DERIVED)
        if len(sources) != getattr(step, "n_features_in_", len(sources)):
            return sources[:0]
        if isinstance(step, OneHotEncoder | OrdinalEncoder | TargetEncoder):
            encoded.update(sources)
            return sources[:0]
        if isinstance(step, Binarizer | KBinsDiscretizer):
            return sources[:0]
        if isinstance(step, ColumnTransformer):
            sources = _trace_branches(step, sources, encoded)
            continue
        if (is_categorical := getattr(step, "is_categorical_", None)) is not None:
            encoded.update(sources[is_categorical])
        # The members of a union or an ensemble receive its input, except in bagging.
        if not hasattr(step, "estimators_features_"):
            for child in iterate_children(step):
                if hasattr(child, "n_features_in_") and not hasattr(child, "tree_"):
                    _trace_columns(child, sources, encoded)
        if hasattr(step, "get_support"):
            sources = sources[step.get_support()]
        elif (indicator := getattr(step, "indicator_", None)) is not None:
            sources = pd.Series([*sources, *[DERIVED] * len(indicator.features_)])
    return sources


def _trace_branches(step: ColumnTransformer, sources: pd.Series, encoded: set[int]) -> pd.Series:
    width = max(columns.stop for columns in step.output_indices_.values())
    outputs: Array = np.full(width, DERIVED)
    for name, branch, columns in step.transformers_:
        output_columns = outputs[step.output_indices_[name]]
        if not len(output_columns):
            continue
        selected = np.ravel(safe_indexing(sources.to_frame().T, columns, axis=1))
        branch_sources = pd.Series(selected)
        if not isinstance(branch, str):
            branch_sources = _trace_columns(branch, branch_sources, encoded)
        if len(branch_sources) == len(output_columns):
            output_columns[:] = branch_sources
    return pd.Series(outputs)
