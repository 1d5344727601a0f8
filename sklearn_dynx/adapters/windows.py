"""Turn any signal model into a `WindowFunction`, nested in the way that the model is."""

from typing import Any

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import BaggingRegressor, VotingRegressor
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import Pipeline

from sklearn_dynx.adapters.ensembles import ColumnSelector, EnsembleFunction
from sklearn_dynx.adapters.lookup import (
    adapt_model,
    compute_model_output,
    get_data_kind,
    get_model_tags,
    get_protocol,
)
from sklearn_dynx.adapters.pipelines import compose_graph, split_dense_network
from sklearn_dynx.adapters.preprocessing import PreprocessedFunction, TargetTransformedFunction
from sklearn_dynx.adapters.recurrent import make_recurrent_function
from sklearn_dynx.adapters.window_function import WindowedModel, WindowFunction, WindowOptions
from sklearn_dynx.base._compat import get_voting_weights
from sklearn_dynx.base.composition import (
    flatten_steps,
    iterate_children,
    iterate_estimators,
    join_steps,
    unwrap_model,
)
from sklearn_dynx.base.limits import split_into_blocks
from sklearn_dynx.base.protocols import GraphConvertible, StatefulModel
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.lags import Terms
from sklearn_dynx.data.signal_codec import SignalCodec
from sklearn_dynx.data.table_format import TableFormat
from sklearn_dynx.graph.graph import Graph
from sklearn_dynx.graph.nodes import Delay, Select


class DelayLineFunction(WindowFunction):
    """A delay line, then `graph`, then any `later_steps` of a pipeline.

    `windows` is a sample of what the first of those steps receives, in its container.
    """

    def __init__(
        self, delay: Delay, graph: Graph, codec: SignalCodec, later_steps: list[Any], windows: Any
    ) -> None:
        lags, inputs = np.divmod(delay.indices, delay.width)
        lags_per_input = [np.unique(lags[inputs == j]) for j in range(delay.width)]
        self.terms = Terms(codec.sample.names, lags_per_input)
        self.record_column = codec.record_column
        columns = self.terms.find_columns(inputs, lags)
        if not np.array_equal(columns, np.arange(len(self.terms))):
            graph = Graph({"reordered": Select(["input"], columns)}).chain(graph)
        self.graph, self.later_model = graph, join_steps(later_steps) if later_steps else None
        whole_graph: Graph | None = graph
        if self.later_model is not None:
            self.window_format = TableFormat.from_table(windows)
            later_graph = compose_graph(self.later_model, self.window_format.to_rows(windows))
            whole_graph = later_graph and graph.chain(later_graph)
        self.network, self.link = split_dense_network(whole_graph, len(self.terms))

    def __call__(self, rows: Array) -> Array:
        """Return the model's outputs."""
        values = self.graph(rows)
        if self.later_model is None:
            return values
        return compute_model_output(self.later_model, self.window_format.from_rows(values))


class ReplayedFunction(WindowFunction):
    """Any model of known memory: pass it each window as a signal, and keep the last output."""

    def __init__(self, model: Any, n_lags: int, codec: SignalCodec) -> None:
        self.model, self.codec, self.record_column = model, codec, codec.record_column
        self.terms = Terms.from_lags(n_lags, codec.sample.names)

    def __call__(self, rows: Array) -> Array:
        """Return the model's outputs."""
        length, outputs = self.terms.memory + 1, []
        for block in split_into_blocks(len(rows), length * rows.shape[1], size=2**22):
            windows = rows[block].reshape(block.stop - block.start, -1, length)
            samples = windows[:, :, ::-1].transpose(0, 2, 1).reshape(-1, windows.shape[1])
            output = compute_model_output(self.model, self.codec.decode(samples))
            outputs.append(output[length - 1 :: length])
        return np.concatenate(outputs)


def compute_memory(model: Any) -> float:
    """Return the number of past rows that a fitted model reads; infinity with feedback."""
    model = unwrap_model(model)
    if get_model_tags(model).has_feedback:
        return np.inf
    if hasattr(adapted := adapt_model(model), "warm_up_"):
        return adapted.warm_up_
    memories = [compute_memory(child) for child in iterate_children(model)]
    return sum(memories) if isinstance(model, Pipeline) else max(memories, default=0)


def make_window_function(model: Any, X: Any, options: WindowOptions) -> WindowFunction:
    """Return the function of a fitted signal model, given the first rows X of its input."""
    steps = flatten_steps(model)
    first = next((i for i, step in enumerate(steps) if get_data_kind(step) == "signals"), None)
    if first is None:
        return ReplayedFunction(model, options.lags or 0, SignalCodec(X))
    if first > 0:
        preprocessor = join_steps(steps[:first])
        inner = make_window_function(join_steps(steps[first:]), preprocessor.transform(X), options)
        return PreprocessedFunction(preprocessor, inner, X)
    head, *later_steps = steps
    if not later_steps and (function := _make_composite_function(head, X, options)):
        return function
    signal_step = next(
        s for s in iterate_estimators(head) if get_model_tags(s).data_kind == "signals"
    )
    codec = SignalCodec(X, getattr(adapt_model(signal_step), "record_column", None))
    if head is signal_step and not any(map(compute_memory, later_steps)):
        convertible = get_protocol(head, GraphConvertible)
        if convertible and (parts := convertible.to_graph().split_input_delay()):
            delay, graph = parts
            windows = head.transform(X) if later_steps else None
            return DelayLineFunction(delay, graph, codec, later_steps, windows)
        if not later_steps and (stateful := get_protocol(head, StatefulModel)):
            function = make_recurrent_function(stateful, codec.sample, options)
            function.record_column = codec.record_column
            return function
    if (memory := compute_memory(model)) == np.inf:
        raise ValueError(
            f"Explainers cannot follow the state of the model with feedback in this "
            f"{type(head).__name__}. Explain that model on its own; if it is not one of ours, "
            "give it make_initial_state and step through a ModelAdapter."
        )
    return ReplayedFunction(model, int(memory) or options.lags or 0, codec)


def _make_composite_function(model: Any, X: Any, options: WindowOptions) -> WindowFunction | None:
    """Return the model's own function, or that of a known wrapper or ensemble; else None."""
    if windowed := get_protocol(model, WindowedModel):
        return windowed.make_window_function(options)
    if isinstance(model, TransformedTargetRegressor):
        return TargetTransformedFunction(model, make_window_function(model.regressor_, X, options))
    if isinstance(model, BaggingRegressor):
        members = []
        for member, columns in zip(model.estimators_, model.estimators_features_, strict=True):
            selector = ColumnSelector(columns)
            function = make_window_function(member, selector.transform(X), options)
            has_all_columns = np.array_equal(columns, np.arange(X.shape[1]))
            members.append(
                function if has_all_columns else PreprocessedFunction(selector, function, X)
            )
        return EnsembleFunction(members, np.ones(len(members)))
    if (
        isinstance(model, VotingRegressor | MultiOutputRegressor)
        and compute_memory(model) == np.inf
    ):
        members = [make_window_function(member, X, options) for member in model.estimators_]
        if isinstance(model, MultiOutputRegressor):
            return EnsembleFunction(members, None)
        return EnsembleFunction(members, get_voting_weights(model) or np.ones(len(members)))
    return None
