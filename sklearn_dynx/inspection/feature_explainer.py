"""Base classes of the explainers that rank features."""

from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sklearn_dynx.adapters.lookup import get_data_kind, get_predictor
from sklearn_dynx.adapters.window_function import WindowOptions
from sklearn_dynx.base._compat import Interval, StrOptions
from sklearn_dynx.base.explainer import BaseExplainer
from sklearn_dynx.base.fitting import restore_on_failure
from sklearn_dynx.base.types import Array, Seed
from sklearn_dynx.data.lags import get_max_lag
from sklearn_dynx.data.targets import get_target_names
from sklearn_dynx.inspection.attribution import Attribution
from sklearn_dynx.inspection.deletion import compute_deletion_gain
from sklearn_dynx.inspection.view import ModelView, Rows

POSITIVE_INTEGER = [Interval(Integral, 1, None, closed="left")]

MAX_SCORED_ROWS = 200


class FeatureExplainer(BaseExplainer):
    """Base class of the explainers of a model's features or feature groups."""

    groups: Any = None
    kind: str | None = None
    lags: int | None = None
    n_jobs: int | None
    random_state: Seed
    verbose: bool

    parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "groups": [
            None,
            dict,
            list,
            tuple,
            StrOptions({"input", "lag", "point"}),
            *POSITIVE_INTEGER,
        ],
        "kind": [None, StrOptions({"signals", "curves", "table"})],
        "lags": [None, Interval(Integral, 0, None, closed="left")],
        "n_jobs": [None, Integral],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }

    def __init_subclass__(cls, **kwargs: Any) -> None:
        # `look_at` sets attributes before a plugin's `fit` can know whether it will succeed.
        if "fit" in vars(cls):
            cls.fit = restore_on_failure(cls.fit)  # type: ignore[method-assign]
        super().__init_subclass__(**kwargs)

    @classmethod
    def why_unsupported(cls, model: Any) -> str | None:
        """Return why `model` cannot be explained, or None if it can."""
        if get_data_kind(model) == "sequences":
            return "sequences have no fixed features to compare"
        return super().why_unsupported(get_predictor(model))

    def look_at(self, model: Any, X: Any, y: Any = None) -> None:
        """Check the model, and set `view_`, `players_` and `rows_`. Call it first in `fit`.

        If the model stores no output names, the columns of a later y are aligned to this one.
        """
        self.check_model(model)
        self.view_ = ModelView(model, X, self.kind, WindowOptions(get_max_lag(self.lags)))
        self.view_.target_names = get_target_names(y)
        self.players_ = self.view_.players(self.groups)
        self.rows_ = self.view_.read(X)

    def _read_rows(self, X: Any) -> Rows:
        check_is_fitted(self)
        return self.rows_ if X is None else self.view_.read(X)

    def _sample_scored_rows(self, X: Any, y: Any, n_rows: int) -> tuple[Rows, Array, Array]:
        """Return the rows of X, a sample of at most `n_rows` row indices, and their targets."""
        rows = self._read_rows(X)
        rows, indices, target = self.view_.sample_for_scoring(rows, y, n_rows)
        return rows, indices, target[indices]


class AttributionExplainer(FeatureExplainer):
    """Base class of the explainers that attribute each prediction to the features.

    A subclass implements `attribute`, and a `fit` that calls `look_at` and sets `background_`
    to a subset of `rows_`. It inherits the plots, the summary, feature groups and `score`.
    If its `fit` raises, the previous attributes are restored.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LinearRegression
    >>> from sklearn_dynx import AttributionExplainer
    >>> class EvenShares(AttributionExplainer):
    ...     def fit(self, model, X, y=None):
    ...         self.look_at(model, X)
    ...         self.background_ = self.rows_[:]
    ...         return self
    ...     def attribute(self, rows, positions):
    ...         output, n = rows.output[positions], len(self.players_)
    ...         values = np.repeat(output[:, None] / n, n, axis=1)
    ...         return {"values": values, "base_values": 0 * output, "method": "Even shares"}
    >>> model = LinearRegression().fit(np.eye(2), [2, 4])
    >>> print(EvenShares().fit(model, np.eye(2)).explain().values)
    [[1. 1.]
     [2. 2.]]
    """

    background_: Array

    def explain(self, X: Any = None, y: Any = None) -> Attribution:
        """Attribute the model's output for each row to the features.

        Parameters
        ----------
        X : array-like, default=None
            The rows to explain; by default those given to `fit`.
        y : None
            Ignored.

        Returns
        -------
        attribution : Attribution
        """
        rows, view, players = self._read_rows(X), self.view_, self.players_
        fields = self.attribute(rows, np.arange(len(rows)))
        fields["prediction"] = rows.output
        for name, values in fields.items():
            if isinstance(values, np.ndarray):
                fields[name] = rows.restore_order(values[..., 0] if view.n_outputs == 1 else values)
        data = np.concatenate(
            [players.compute_mean_values(block) for block in rows.iterate_blocks()]
        )
        background_values = np.ma.masked_invalid(players.compute_mean_values(self.background_))
        return Attribution(
            players=players,
            output_names=view.output_names,
            classifies=view.classifies,
            data=rows.restore_order(data),
            usual=background_values.mean(axis=0).filled(np.nan),
            settled=rows.source_rows[rows.settled if len(rows.settled) else slice(None)],
            index=rows.index,
            **fields,
        )

    def score(self, X: Any, y: Any = None) -> float:
        """Return the skill lost by deleting top-ranked features, minus that for bottom-ranked.

        Parameters
        ----------
        X : array-like
            Held-out rows, of which at most 200 are used.
        y : array-like, default=None
            The target; by default the model's output.

        Returns
        -------
        score : float
            From -1 to 1; a random ranking gets 0.
        """
        rows, positions, target = self._sample_scored_rows(X, y, MAX_SCORED_ROWS)
        values = self.attribute(rows, positions)["values"]
        magnitudes = np.abs(values) @ (1 / np.maximum(rows.output.std(axis=0), 1e-300))
        owner = self.players_.owner
        return compute_deletion_gain(self.view_, owner, rows[positions], target, magnitudes)

    def attribute(self, rows: Rows, positions: Array) -> dict[str, Any]:
        """Return the fields of an `Attribution` for `rows[positions]`.

        They are `values`, `base_values` and `method`, and optionally `slopes` or
        `standard_error`. The last axis of each array indexes the outputs.
        """
        raise NotImplementedError
