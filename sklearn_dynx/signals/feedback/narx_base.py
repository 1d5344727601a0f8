"""The lag handling that the two NARX models share."""

from numbers import Integral
from typing import Any, ClassVar

from sklearn_dynx.base._compat import StrOptions
from sklearn_dynx.base.limits import MAX_STATES, check_limit
from sklearn_dynx.data.lags import read_lags
from sklearn_dynx.signals.estimator import TrainingData
from sklearn_dynx.signals.feedback.candidates import StructureSearch
from sklearn_dynx.signals.feedback.network import NetworkStructure
from sklearn_dynx.signals.feedback.search import list_arx_orders
from sklearn_dynx.signals.feedback.training import FeedbackRegressor


class BaseNARXRegressor(FeedbackRegressor):
    """Base of the models whose state is their past outputs."""

    output_lags: Any

    parameter_constraints: ClassVar = FeedbackRegressor.parameter_constraints | {
        "output_lags": [Integral, "array-like", range, StrOptions({"auto"})]
    }

    @property
    def input_lags_(self) -> dict[str, list[int]]:
        """The lags of each input."""
        terms = self.module_.structure.terms
        lags = [lags.tolist() for lags in terms.lags_per_input]
        return dict(zip(terms.input_names, lags, strict=True))

    @property
    def output_lags_(self) -> list[int]:
        """The lags of the outputs."""
        return list(self._get_output_lags(self.module_.structure.n_states // self.n_outputs_))

    def _check_parameters(self, data: TrainingData) -> None:
        n_states = max(self._get_output_lags(1), default=0) * self.n_outputs_
        check_limit("The number of past outputs", n_states, MAX_STATES, "Use fewer output_lags.")

    def _get_output_lags(self, order: int) -> tuple[int, ...]:
        lags = order if isinstance(self.output_lags, str) else self.output_lags
        return tuple(read_lags(lags, "output_lags", first=1).tolist())

    def _list_orders(self, max_order: int, data: TrainingData) -> list[int]:
        is_auto = isinstance(self.input_lags, str) or isinstance(self.output_lags, str)
        return list_arx_orders(max_order, data) if is_auto else [1]

    def _count_warm_up_rows(self, order: int) -> int:
        all_lags = *self._get_input_lags(order), self._get_output_lags(order)
        return max(lag for lags in all_lags for lag in lags)

    def _fit_linear_model(self, order: int, search: StructureSearch) -> NetworkStructure:
        output_lags = self._get_output_lags(order)
        if search.differencing is not None and not isinstance(self.output_lags, str):
            output_lags = output_lags[:-1]  # integration adds one lag
        return search.fit_arx(self._get_input_lags(order), output_lags)
