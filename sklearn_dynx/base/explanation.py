"""The abstract base class of explainer results."""

import base64
import html
import io
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Explanation(ABC):
    """The result of an explainer: picklable data with a text summary, a plot and a table.

    A subclass implements `summary`, `plot` and `to_frame`, and holds no reference to the model.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_dynx import Explanation
    >>> class Spread(Explanation):
    ...     def __init__(self, value):
    ...         self.value = value
    ...     def summary(self):
    ...         return f"The predictions spread by {self.value:.1f}."
    ...     def to_frame(self):
    ...         return pd.DataFrame({"spread": [self.value]})
    ...     def plot(self, ax=None):
    ...         return self.to_frame().plot.bar(ax=ax)
    >>> print(Spread(2.0))
    The predictions spread by 2.0.
    """

    @abstractmethod
    def summary(self) -> str:
        """Describe the result and its reliability in a few sentences."""

    @abstractmethod
    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw on `ax`, or on a new figure, and return the main axes."""

    @abstractmethod
    def to_frame(self) -> pd.DataFrame:
        """Return the values as a data frame."""

    def signature(self) -> pd.Series | None:
        """Return importances, indexed by labels that are comparable between folds.

        The stability and recovery scorers use it. It is None if no such labels exist.
        """
        return None

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        encoded_png = base64.b64encode(render_png(self)).decode()
        return (
            f"<div><p>{html.escape(self.summary())}</p>"
            f'<img alt="" style="max-width:100%" src="data:image/png;base64,{encoded_png}"></div>'
        )


def render_png(explanation: Explanation, dpi: int = 90) -> bytes:
    """Return the default plot as PNG data, and close the figures that it opened."""
    import matplotlib.pyplot as plt
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    open_figures = set(plt.get_fignums())
    try:
        figure = explanation.plot().figure.figure
        buffer = io.BytesIO()
        # `savefig` would lay the figure out and draw it twice.
        figure.set_dpi(dpi)
        FigureCanvasAgg(figure).print_png(buffer)
        return buffer.getvalue()
    finally:
        for figure_number in set(plt.get_fignums()) - open_figures:
            plt.close(figure_number)
