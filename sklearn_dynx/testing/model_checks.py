"""Check that each protocol of a model or its adapter reproduces the model's own output."""

import json
import pickle
from functools import partial
from typing import Any

import joblib
import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from sklearn_dynx import datasets
from sklearn_dynx.adapters.lookup import (
    adapt_model,
    get_data_kind,
    is_classifier_model,
)
from sklearn_dynx.base.protocols import (
    DifferentiableModel,
    GraphConvertible,
    Serializable,
    StatefulModel,
    implements_protocol,
)
from sklearn_dynx.base.types import Array
from sklearn_dynx.graph.simulation import Step, simulate_steps
from sklearn_dynx.inspection.view import ModelView

_MAX_CHECKED_ROWS = 50


class _ModelChecker:
    """Holds the inputs of one record or batch, and the model's own outputs for them."""

    def __init__(self, model: Any, X: Any) -> None:
        self.model, self.X, self.kind = model, X, get_data_kind(model)
        self.adapted = adapt_model(model)
        if self.kind == "sequences":
            sequence, symbols = max(X, key=len)[:_MAX_CHECKED_ROWS], list(self.adapted.symbols_)
            self.inputs = np.array([len(symbols), *map(symbols.index, sequence)])[:, None]
            self.expected = model.predict_proba([sequence[:n] for n in range(len(sequence) + 1)])
            return
        view = ModelView(model, X)
        rows = view.read(X)
        n_rows = min(rows.signals.lengths[0] if rows.signals else len(rows), _MAX_CHECKED_ROWS)
        self.inputs, self.expected = view.codec.encode(X)[:n_rows], rows.output[:n_rows]

    def assert_expected(self, outputs: Any) -> None:
        tolerance = 1e-5 * np.abs(self.expected).max()
        np.testing.assert_allclose(outputs, self.expected, rtol=0, atol=tolerance, strict=False)

    def simulate_record(self, step: Step, source: Any) -> Array:
        """Simulate the record beside its reversal, which must not affect it."""
        inputs = np.stack([self.inputs, np.vstack([self.inputs[:1], self.inputs[:0:-1]])], axis=1)
        state = source.make_initial_state(inputs[0].copy())
        return np.array([outputs[0] for _, outputs in simulate_steps(step, state, inputs)])

    def check_step(self) -> None:
        def step_with_check(state: Array, inputs: Array) -> tuple[Array, Array]:
            before = joblib.hash((state, inputs))
            result = self.adapted.step(state, inputs)
            assert joblib.hash((state, inputs)) == before, "step must not modify its arguments"
            return result

        self.assert_expected(self.simulate_record(step_with_check, self.adapted))

    def check_graph(self) -> None:
        graph = self.adapted.to_graph()
        is_signal = self.kind == "signals"
        source = self.adapted if implements_protocol(self.adapted, StatefulModel) else graph
        self.assert_expected(
            self.simulate_record(graph.step, source) if is_signal else graph(self.inputs)
        )

    def check_torch(self) -> None:
        import torch

        def call_module(module: Any, *arguments: Array) -> Any:
            result = module(*(torch.tensor(values, requires_grad=True) for values in arguments))
            is_step = len(arguments) == 2
            assert (result[1] if is_step else result).requires_grad, "the output has no gradient"
            return tuple(part.detach().numpy() for part in result) if is_step else result.detach()

        if implements_protocol(self.adapted, StatefulModel):
            step = partial(call_module, self.adapted.to_torch())
            self.assert_expected(self.simulate_record(step, self.adapted))
        else:
            shape = (-1, *np.shape(self.X)[1:])
            outputs = call_module(self.adapted.to_torch(), self.inputs.reshape(shape))
            self.assert_expected(outputs.reshape(len(self.inputs), -1))

    def check_state(self) -> None:
        arrays, metadata = self.adapted.to_state()
        assert all(np.asarray(a).dtype != object for a in arrays.values()), "an array has objects"
        self._assert_same_model(
            type(self.adapted).from_state(arrays, json.loads(json.dumps(metadata)))
        )

    def check_pickling(self) -> None:
        self._assert_same_model(pickle.loads(pickle.dumps(self.model)))

    def _assert_same_model(self, copy: Any) -> None:
        copy = getattr(copy, "model", copy) if type(copy) is not type(self.model) else copy
        self.assert_expected(_ModelChecker(copy, self.X).expected)


_CHECKS_BY_PROTOCOL = {
    StatefulModel: _ModelChecker.check_step,
    GraphConvertible: _ModelChecker.check_graph,
    DifferentiableModel: _ModelChecker.check_torch,
    Serializable: _ModelChecker.check_state,
}


def check_model(model: Any, X: Any = None, y: Any = None) -> None:
    """Check that a model, or its adapter, implements the protocols correctly.

    Each protocol that it has must reproduce the model's own output on X. The model must also be
    deterministic and picklable.

    Parameters
    ----------
    model : object
        An unfitted scikit-learn estimator is cloned and fitted on X and y.
    X, y : array-like, default=None
        Data for the model. For an unfitted estimator, the default is a small generated set.

    Raises
    ------
    AssertionError
        Naming every check that failed.

    Examples
    --------
    >>> from sklearn_dynx import TDNNRegressor
    >>> from sklearn_dynx.testing import check_model
    >>> check_model(TDNNRegressor(3, 2, max_iter=3))
    """
    if isinstance(model, BaseEstimator):
        try:
            check_is_fitted(model)
        except NotFittedError:
            X, y = _make_default_data(model) if X is None else (X, y)
            model = clone(model).fit(X, y)
    if X is None:
        raise ValueError("X is required for a fitted model, got None.")
    try:
        checker = _ModelChecker(model, X)
    except ValueError as error:
        raise AssertionError(f"Explainers cannot reproduce the model's output: {error}") from error
    checks = [c for p, c in _CHECKS_BY_PROTOCOL.items() if implements_protocol(checker.adapted, p)]
    failures = []
    for check in [*checks, _ModelChecker.check_pickling]:
        try:
            check(checker)
        except Exception as error:
            failures.append(f"- {check.__name__}: {type(error).__name__}: {error}")
    if failures:
        raise AssertionError("\n".join([f"{type(model).__name__} fails:", *failures]))


def _make_default_data(model: Any) -> tuple[Any, Any]:
    match get_data_kind(model):
        case "sequences":
            return datasets.make_automaton_sequences(60, random_state=0), None
        case "signals":
            X, y = datasets.make_feedback_system(200, noise=0.001, random_state=0)[:2]
        case _:
            X, causes = datasets.make_signatures(40, 24, random_state=0)[:2]
            y = causes[:, 2]
    return X, y > np.median(y) if is_classifier_model(model) else y
