"""A signal model as a function of windows, which is the form that explainers perturb."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Protocol

import numpy as np

from sklearn_dynx.base.types import Array
from sklearn_dynx.data.lags import Terms
from sklearn_dynx.data.signals import Signals
from sklearn_dynx.graph.dense import DenseNetwork


class WindowOptions(NamedTuple):
    """The window of a model that has no finite memory of its own.

    Attributes
    ----------
    lags : int or None
        The largest lag, if the user gave one.
    whole : bool
        Without `lags`, whether the window of a model with feedback covers its whole impulse
        response, or only the recent lags.
    """

    lags: int | None = None
    whole: bool = False


class WindowFunction(ABC):
    """A model's output as a function of rows that have a column for each of `terms`.

    Attributes
    ----------
    terms : Terms
        The window's columns, over the inputs of the model's own X.
    n_history : int
        The number of further columns, which hold the state at the start of the window.
    record_column : int or None
        The index of the record column in that X.
    network : DenseNetwork or None
        The function as layers, if it has that form; for a classifier, up to the logits.
    link : Link or None
        What turns those logits into probabilities.
    polynomial : FactoredPolynomial or None
        The function as a polynomial, if it has that form.
    """

    terms: Terms
    n_history = 0
    record_column: int | None = None
    network: DenseNetwork | None = None
    link: Any = None
    polynomial: Any = None

    @abstractmethod
    def __call__(self, rows: Array) -> Array:
        """Return outputs of shape (n_rows, n_outputs)."""

    def compute_history(self, signals: Signals, y: Array | None = None) -> Array:
        """Return the history columns of every row. A measured y sets each record's first state."""
        return np.empty((len(signals), 0))

    def to_torch(self) -> Any:
        """Return the function as a torch module, or None if it has none besides `network`."""
        return None


class WindowedModel(Protocol):
    """A model with its own `WindowFunction`, in place of the general ones."""

    def make_window_function(self, options: WindowOptions) -> WindowFunction:
        """Return the model as a function of windows."""
