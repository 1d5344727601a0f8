"""Base classes of the curve transformers."""

from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from sklearn_dynx.base._compat import Interval, check_feature_names_in, get_output_config
from sklearn_dynx.base.tags import ModelTags
from sklearn_dynx.base.types import Array
from sklearn_dynx.curves.decomposition.principal_axes import PrincipalAxes
from sklearn_dynx.data.curves import CurveLayout, Curves, read_curves
from sklearn_dynx.data.fingerprint import record_training_data
from sklearn_dynx.data.grids import GRID_CONSTRAINTS

# In array elements: large enough for efficient matrix products, and a small part of the memory.
MATMUL_BLOCK_SIZE = 2**21


class CurveTransformer(TransformerMixin, BaseEstimator):
    """Base class of the transformers whose input is curves."""

    layout_: CurveLayout
    grid_: Array

    _accepts_any_length = False
    model_tags = ModelTags("curves")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        return tags

    def _read_training_curves(self, X: Any) -> Curves:
        curves = read_curves(self, X, reset=True)
        record_training_data(self, X)
        self.grid_ = self.layout_.grid[: curves.lengths.max()]
        return curves

    def _read_new_curves(self, X: Any) -> Curves:
        check_is_fitted(self)
        return read_curves(self, X, reset=False, any_length=self._accepts_any_length)

    def _get_output_container(self) -> str:
        """Return the container that `set_output` selects: "default", "pandas" or "polars"."""
        return get_output_config("transform", self)["dense"]

    def _label_rows(self, output: Array, curves: Curves) -> Any:
        """Index the output by curve under `set_output`, which would use the rows of a panel."""
        is_pandas = curves.row_labels is not None and self._get_output_container() == "pandas"
        return pd.DataFrame(output, curves.row_labels, copy=False) if is_pandas else output


class CurveDecomposition(CurveTransformer):
    """Base class of the transformers that map curves to principal component scores."""

    parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "n_components": [
            None,
            Interval(Integral, 1, None, closed="left"),
            Interval(Real, 0, 1, closed="right"),
        ],
        "grid": GRID_CONSTRAINTS,
    }

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the scores: `fpc1`, `fpc2`, ...

        Parameters
        ----------
        input_features : array-like of str, default=None
            Only checked against the names seen in `fit`.

        Returns
        -------
        names : ndarray of str
        """
        check_is_fitted(self)
        check_feature_names_in(self, input_features, generate_names=False)
        return np.array([f"fpc{index + 1}" for index in range(self.n_components_)], dtype=object)

    def _set_explained_variance(self, pca: PrincipalAxes) -> None:
        self.n_components_, self.explained_variance_ = len(pca.axes), pca.variances
        if pca.total_variance:
            self.explained_variance_ratio_ = pca.variances / pca.total_variance
        else:
            # Identical curves have zero variance; the ratios must still sum to 1.
            self.explained_variance_ratio_ = np.eye(1, self.n_components_)[0]

    def _validate_scores(self, scores: Any) -> Array:
        check_is_fitted(self)
        scores = check_array(scores, dtype=np.float64, input_name="scores")
        if scores.shape[1] != self.n_components_:
            raise ValueError(
                f"scores must have n_components_={self.n_components_} columns; "
                f"got {scores.shape[1]}."
            )
        return scores
