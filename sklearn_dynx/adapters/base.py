"""The base class of model adapters."""

from typing import Any


class ModelAdapter:
    """Implement the protocols for a model of another library.

    A subclass defines `supports`, and any of `model_tags`, `to_graph`, `to_torch`,
    `make_initial_state` with `step`, and `predict`. Without `predict`, the model's own is used.

    Parameters
    ----------
    model : object
        The model, which may be unfitted. It is stored as `self.model`.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn_dynx import ModelAdapter, adapt_model
    >>> isinstance(adapt_model(Ridge()), ModelAdapter)
    True
    """

    def __init__(self, model: Any) -> None:
        self.model = model

    @classmethod
    def supports(cls, model: Any) -> bool:
        """Return True if this class adapts `model`, fitted or not."""
        raise NotImplementedError
