"""The NARX network."""

from numbers import Integral
from typing import Any, ClassVar

from sklearn_dynx.base._compat import Interval, StrOptions
from sklearn_dynx.base.types import Seed
from sklearn_dynx.data.lags import LagsLike
from sklearn_dynx.signals.feedback.narx_base import BaseNARXRegressor


class NARXRegressor(BaseNARXRegressor):
    """`ŷ[t] = net(ŷ[t-1], ..., u[t], u[t-1], ...)`, trained on its free-run error.

    The network is a linear ARX model plus one layer of tanh units. The linear part is
    kept stable, so bounded inputs give bounded outputs.

    Parameters
    ----------
    input_lags : "auto", int, list of int or dict, default="auto"
        `n` means lags 0 to n. A list gives exact lags. A dict gives either for each
        input. "auto" finds each input's dead time, and the order, from the data.
    output_lags : "auto", int or list of int, default="auto"
        `n` means lags 1 to n of the simulated outputs; 0 means no feedback.
    n_hidden : "auto" or int, default="auto"
        The number of tanh units; 0 is a linear model. "auto" is 6 to 12, growing with the
        record, or 0 if units do not help on held-out data.
    record_column : str or int, default=None
        The column of X that labels each row's record. It is never an input.
    loss : {"squared_error", "huber"}, default="squared_error"
        "huber" is robust to outliers in y.
    n_init : "auto" or int, default="auto"
        The maximum number of random starts. "auto" is 8 for up to 3,000 rows, else 4.
    max_iter : int, default=None
        The maximum number of epochs of the selected start, over all stages; None is 200.
    callbacks : list, default=None
        skorch callbacks. They are called for every start and stage.
    device : str, default="cpu"
        The device of `module_`. Training and simulation are compiled for the CPU.
    random_state : int, RandomState or None, default=None
        Seeds the starts.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    warm_up_ : int
        The number of leading rows of each record that set its state in `score`.
    n_iter_ : int
        The number of epochs of the selected start.
    net_ : skorch.NeuralNet
        The net that trained `module_`.

    Examples
    --------
    >>> from sklearn_dynx import NARXRegressor
    >>> from sklearn_dynx.datasets import make_feedback_system
    >>> X, y = make_feedback_system(800, random_state=0)
    >>> model = NARXRegressor(1, 1, 3, n_init=1, random_state=0).fit(X[:500], y[:500])
    >>> simulated = model.predict(X[500:], y_init=y[500:520])
    >>> bool(abs(simulated - y[500:]).max() < 0.05 * y.std())
    True
    """

    parameter_constraints: ClassVar = BaseNARXRegressor.parameter_constraints | {
        "n_hidden": [Interval(Integral, 0, None, closed="left"), StrOptions({"auto"})]
    }

    def __init__(
        self,
        input_lags: LagsLike | str = "auto",
        output_lags: int | list[int] | str = "auto",
        n_hidden: int | str = "auto",
        *,
        record_column: str | int | None = None,
        loss: str = "squared_error",
        n_init: int | str = "auto",
        max_iter: int | None = None,
        callbacks: list[Any] | None = None,
        device: str = "cpu",
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self.input_lags = input_lags
        self.output_lags = output_lags
        self.n_hidden = n_hidden
        self.record_column = record_column
        self.loss = loss
        self.n_init = n_init
        self.max_iter = max_iter
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def _list_differenced_orders(self, orders: list[int], n_integrators: int) -> list[int]:
        if isinstance(self.output_lags, str):
            return orders[:-1]
        # Past differences need consecutive output lags.
        lags = self._get_output_lags(1)
        return orders if len(lags) > 1 and lags[-1] == len(lags) else []
