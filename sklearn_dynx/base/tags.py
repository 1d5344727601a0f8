"""The properties that a model declares to explainers."""

from dataclasses import dataclass
from typing import Literal

type DataKind = Literal["table", "signals", "curves", "sequences"]


@dataclass(frozen=True)
class ModelTags:
    """The value of the `model_tags` attribute of a model or a `ModelAdapter`.

    Attributes
    ----------
    data_kind : {"table", "signals", "curves", "sequences"}, default="table"
        What X holds. It selects the `DataCodec`.
    has_feedback : bool, default=False
        Whether the output depends on arbitrarily old inputs, through a recurrent state.
    is_forecaster : bool, default=False
        Whether y holds the future values of the series in X.
    is_expensive : bool, default=False
        Whether one prediction is slow enough that `report` should explain fewer rows.

    Examples
    --------
    >>> from sklearn_dynx import NARXRegressor
    >>> NARXRegressor.model_tags.data_kind, NARXRegressor.model_tags.has_feedback
    ('signals', True)
    """

    data_kind: DataKind = "table"
    has_feedback: bool = False
    is_forecaster: bool = False
    is_expensive: bool = False
