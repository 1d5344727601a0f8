"""A model and its data as explainers see them: a function and a table of rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sklearn_dynx.adapters.lookup import (
    compute_model_output,
    get_data_kind,
    get_model_tags,
    get_predictor,
    get_protocol,
    is_classifier_model,
)
from sklearn_dynx.adapters.pipelines import compose_graph, has_dense_graph, split_dense_network
from sklearn_dynx.adapters.window_function import WindowOptions
from sklearn_dynx.adapters.windows import make_window_function
from sklearn_dynx.base.composition import find_final_estimator, iterate_estimators
from sklearn_dynx.base.limits import split_into_blocks
from sklearn_dynx.base.protocols import DifferentiableModel
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.columns import ColumnSchema, check_columns, get_column_names
from sklearn_dynx.data.containers import drop_index, get_column_labels, select_rows
from sklearn_dynx.data.curve_codec import CurveCodec
from sklearn_dynx.data.curves import is_functional_data
from sklearn_dynx.data.feature_groups import FeatureGroups
from sklearn_dynx.data.lags import Terms, Windows
from sklearn_dynx.data.signal_codec import SignalCodec
from sklearn_dynx.data.signals import Signals, read_signals
from sklearn_dynx.data.table_codec import TableCodec
from sklearn_dynx.data.targets import encode_target
from sklearn_dynx.graph.dense import DenseNetwork
from sklearn_dynx.graph.graph import INPUT, Graph
from sklearn_dynx.inspection.categories import find_encoded_columns
from sklearn_dynx.inspection.inputs import RowLabels, align_input, check_repeated_output

# The rows of X from which a model's structure is measured, and those that verify the result.
_N_SAMPLE_ROWS = 1000
_N_VERIFIED_ROWS = 64
_MAX_BATCH_ROWS = 2**14
_MAX_BATCH_VALUES = 2**22
_DEFAULT_WINDOW = WindowOptions()


@dataclass(eq=False)
class Rows:
    """The rows that a model's function takes, built on demand: `rows[indices]`.

    The rows of signals are in time order, which `restore_order` undoes.

    Attributes
    ----------
    table : Windows or ndarray
    history : ndarray of shape (n_rows, n_history)
    output : ndarray of shape (n_rows, n_outputs)
        The model's own output for X.
    settled : ndarray of int
        The rows after each record's warm-up.
    signals : Signals or None
    index : pandas.Index or None
        The row labels, in the order of X.
    """

    table: Windows | Array
    history: Array
    output: Array
    settled: Array
    signals: Signals | None
    index: pd.Index | None

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, indices: slice | Array) -> Array:
        rows = self.table[indices]
        return np.hstack([rows, self.history[indices]]) if self.history.size else rows

    @property
    def source_rows(self) -> Array:
        """The index in X of each row."""
        return self.sort(np.arange(len(self)))

    def sort(self, values: Array) -> Array:
        """Put an array from the row order of X into that of these rows."""
        return values if self.signals is None else self.signals.sort_rows(values)

    def restore_order(self, values: Array) -> Array:
        """Put an array from the order of these rows into that of X."""
        return values if self.signals is None else self.signals.restore_order(values)

    def iterate_blocks(self) -> Iterator[Array]:
        """Yield all rows, a block at a time."""
        for block in split_into_blocks(len(self), self[:1].shape[1]):
            yield self[block]

    def sample(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Return the sorted indices of at most `n_rows` settled rows."""
        if not len(self.settled):
            raise ValueError(
                f"X has {len(self)} row(s), and no record is longer than the model's memory. "
                "Give a longer record."
            )
        if len(self.settled) <= n_rows:
            return self.settled
        return np.sort(rng.choice(self.settled, n_rows, replace=False))


class ModelView:
    """What explainers see of a fitted model: `view(view.read(X)[indices])` is its output.

    A row holds a signal's window, a whole curve, or a row of a table, in the user's units.

    Parameters
    ----------
    model : fitted estimator
        Any model, pipeline, search or frozen estimator.
    X : array-like
        Typical inputs. Later ones must have their form. Named columns may be in any order.
    kind : {"signals", "curves", "table"}, default=None
        The kind of X, for a model with none of our steps.
    memory : WindowOptions
        The window of a model that has no finite memory of its own.

    Attributes
    ----------
    kind : str
        "signals", "curves" or "table".
    codec : DataCodec
        Converts between X and rows.
    terms : Terms
        The input and lag of each column.
    names : list of str
        The name of each column.
    n_history : int
        The columns after the terms that hold a feedback model's earlier history.
    network : DenseNetwork or None
        The model as layers, if it can be read so.
    link : callable or None
        What turns the network's logits into a classifier's probabilities.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_dynx import ModelView, TDNNRegressor
    >>> u = np.random.default_rng(0).normal(size=(50, 1))
    >>> view = ModelView(TDNNRegressor(1, ()).fit(u, np.roll(u, 1)), u)
    >>> view.names, view(np.array([[0.0, 2.0]])).round(1).tolist()
    (['x0[t]', 'x0[t-1]'], [[2.0]])
    """

    network: DenseNetwork | None = None
    link: Callable[[Array], Array] | None = None
    codec: Any
    n_history = 0
    # The order of y's columns, for a model that stores no output names.
    target_names: list[str] | None = None

    def __init__(
        self, model: Any, X: Any, kind: str | None = None, memory: WindowOptions = _DEFAULT_WINDOW
    ) -> None:
        self.model, self.kind = model, _select_data_kind(model, X, kind, memory)
        X = align_input(model, X)
        self._labels = get_column_labels(X)
        if self.kind == "signals":
            X = check_columns(ColumnSchema(), X, reset=True)
            labels = RowLabels.from_input(model, X, "signals")
            order = labels.time_order
            first_rows = slice(0, min(X.shape[0], _N_SAMPLE_ROWS))
            # Without its index, the sample is one record.
            head = drop_index(select_rows(X, first_rows if order is None else order[first_rows]))
            self.function = function = make_window_function(model, head, memory)
            self.codec = SignalCodec(
                head, function.record_column, function.terms, function.n_history
            )
            self.codec.schema.sampling_step_ = labels.signals and labels.signals.layout.step
            self.terms, self.n_history = self.codec.terms, function.n_history
            self.names, network, link = self.terms.names, function.network, function.link
            sample = Windows(self.codec.sample.head(_N_VERIFIED_ROWS), self.terms)[:]
        else:
            layouts = (e.layout_ for e in iterate_estimators(model) if hasattr(e, "layout_"))
            self.codec = (
                CurveCodec(X, next(layouts, None)) if self.kind == "curves" else TableCodec(X)
            )
            sample = self.codec.encode(X)[:_N_SAMPLE_ROWS]
            points = self.players("point")
            self.names = [points.names[player] for player in points.owner]
            self.terms, head = Terms.from_lags(0, self.names), self.codec.decode(sample)
            graph = compose_graph(model, sample) if is_finite(sample) else None
            network, link = split_dense_network(graph, self.width)
        self.columns = getattr(self.codec, "schema", None) or ColumnSchema()
        self.classifies = is_classifier_model(model)
        prediction, output = get_predictor(model).predict(head), compute_model_output(model, head)
        self.flat_output, self.n_outputs = np.ndim(prediction) == 1, output.shape[1]
        repeated = compute_model_output(model, head) if self.classifies else prediction
        check_repeated_output(model, output, np.asarray(repeated, float).reshape(output.shape))
        self._sample = sample[:_N_VERIFIED_ROWS]
        if network is not None:
            # A subclass may override `predict`, so the graph is used only if it gives the same.
            logits = network(self._sample)
            if _is_close(link(logits) if link else logits, self._call_model(self._sample)):
                self.network, self.link = network, link

    @cached_property
    def output_names(self) -> list[str]:
        """The names of the outputs or classes."""
        classes = getattr(self.model, "classes_", [])
        if isinstance(classes, list):
            classes = [f"y{i} = {c}" for i, labels in enumerate(classes) for c in np.ravel(labels)]
        candidates = [classes[-self.n_outputs :], getattr(self.model, "output_names", [])]
        candidates += [getattr(e, "output_names_", []) for e in iterate_estimators(self.model)]
        candidates += [["y"], [f"y{output}" for output in range(self.n_outputs)]]
        names = next(names for names in candidates if len(names) == self.n_outputs)
        return [str(name) for name in names]

    @cached_property
    def is_categorical(self) -> Array:
        """Whether each column holds categories, by its dtype or by an encoder of the model."""
        if self.kind == "curves":
            return np.zeros(self.width, bool)
        names = find_encoded_columns(self.model, get_column_names(self.columns))
        is_encoded = self.mask_inputs(names)
        return is_encoded | self.codec.format.is_categorical if self.kind == "table" else is_encoded

    def mask_inputs(self, names: list[str]) -> Array:
        """Return which columns of a row come from the columns of X called `names`."""
        is_selected = np.isin(self.terms.input_names, names)[self.terms.inputs]
        return np.append(is_selected, np.zeros(self.n_history, bool))

    @property
    def width(self) -> int:
        """The number of columns of a row."""
        return len(self.terms) + self.n_history

    def __call__(self, rows: Array) -> Array:
        """Return the model's outputs, of shape (n_rows, n_outputs)."""
        if self.network is not None and is_finite(rows):
            max_width = max(self.width, *(len(layer.bias) for layer in self.network.layers))
            blocks = split_into_blocks(len(rows), max_width)
            outputs = [self.finish(self.network(rows[block])) for block in blocks]
        else:
            outputs = [self._call_model(rows[batch]) for batch in self.batches(len(rows))]
        return outputs[0] if len(outputs) == 1 else np.concatenate(outputs)

    def batches(self, n_rows: int) -> list[slice]:
        """Split rows into batches. Their count is limited too, for the sake of kernel methods."""
        width = max(self.width, _MAX_BATCH_VALUES // _MAX_BATCH_ROWS)
        return split_into_blocks(n_rows, width, size=_MAX_BATCH_VALUES)

    @staticmethod
    def differentiable(model: Any, layers: bool = False) -> bool:
        """Return True if `to_torch` will work; with `layers`, with a module for each activation."""
        steps, estimator, target_transforms = find_final_estimator(model)
        if not get_protocol(estimator, DifferentiableModel):
            return False
        is_wrapped = bool(steps or target_transforms)
        if is_wrapped and get_model_tags(estimator).has_feedback:
            return False
        return has_dense_graph(model) or not (is_wrapped or layers)

    def to_torch(self) -> Any:
        """Return a float64 torch module that maps rows to outputs, as the view does."""
        from torch import nn

        module = None
        if self.network is not None:
            link: Any = self.link
            link_nodes = {"probabilities": replace(link, source=INPUT)} if link else {}
            module = self.network.to_graph().chain(Graph(link_nodes)).to_torch()
        elif self.kind == "signals":
            module = self.function.to_torch()
        elif self.differentiable(self.model):
            steps, estimator, target_transforms = find_final_estimator(self.model)
            if not (steps or target_transforms):
                shape = np.shape(self.codec.decode(self._sample))[1:]
                is_array = len(shape) and np.prod(shape) == self.width
                module = nn.Sequential(
                    nn.Unflatten(1, shape if is_array else (self.width,)),
                    get_protocol(estimator, DifferentiableModel).to_torch(),
                    nn.Unflatten(0, (-1, 1)),
                    nn.Flatten(),
                )
        if module is None:
            raise ValueError(
                f"to_torch() does not support this {type(self.model).__name__}. Expected one of "
                "our networks, a torch module, a skorch net or an MLP, with only scalers around "
                "it, on numbers without gaps."
            )
        return module

    def finish(self, given: Array) -> Array:
        """Turn the outputs of `network` into those of the model, by applying `link`."""
        return given if self.link is None else self.link(given)

    def _call_model(self, rows: Array) -> Array:
        if self.kind == "signals":
            return self.function(rows)
        return compute_model_output(self.model, self.codec.decode(rows))

    def players(self, groups: Any = None) -> FeatureGroups:
        """Return the features to explain: the default ones, or those that `groups` defines."""
        return self.codec.make_feature_groups(groups)

    def target(self, y: Any, n_rows: int) -> Array:
        """Return a measured y in the form of the outputs, with its rows matched by position."""
        return encode_target(self.model, y, (n_rows, self.n_outputs))

    def align_target(self, y: Any, rows: Rows) -> Any:
        """Return a measured y in the order of `rows` and of the outputs, matched by its labels."""
        return RowLabels(rows.index, rows.signals).read_target(self.model, y, self.target_names)

    def read_target(self, y: Any, rows: Rows) -> Array:
        """Return a measured y in the form of `rows.output`, matched by its labels."""
        return self.target(self.align_target(y, rows), len(rows))

    def read_inputs(self, X: Any) -> Signals:
        """Return signals, or a table of finite numbers, in the row order of `read`."""
        signals = read_signals(self.columns, self.align_input(X), reset=False)
        if self.kind == "signals":
            return signals
        return Signals(signals.restore_order(signals.values), np.zeros(1, int), signals.names)

    def align_input(self, X: Any) -> Any:
        """Return X with its columns in the order that the model expects."""
        return align_input(self.model, X, self._labels)

    def read(self, X: Any) -> Rows:
        """Validate X, and check that the function of its rows equals the model's output."""
        X = self.align_input(X)
        if self.kind == "signals":
            signals = read_signals(self.columns, X, reset=False)
            signals.check_order(self.terms.memory)
            table, history = Windows(signals, self.terms), self.function.compute_history(signals)
            settled = np.flatnonzero(signals.record_offsets >= self.terms.memory)
            # A step that drops the time labels, such as a scaler, needs the rows in time order.
            order = signals.layout.order
            output = compute_model_output(self.model, X if order is None else select_rows(X, order))
            rows = Rows(table, history, output, settled, signals, signals.index)
        else:
            values, output = self.codec.encode(X), compute_model_output(self.model, X)
            index = RowLabels.from_input(self.model, X, self.kind).labels
            rows = Rows(
                values, np.empty((len(values), 0)), output, np.arange(len(values)), None, index
            )
        self._verify_rows(rows)
        return rows

    def started(self, rows: Rows, y: Any) -> Rows:
        """Return rows on which a model with feedback takes its first states from y, if given."""
        if y is None or not self.n_history or rows.signals is None:
            return rows
        warm_up = max(getattr(e, "warm_up_", 0) for e in iterate_estimators(self.model))
        history = self.function.compute_history(rows.signals, self.read_target(y, rows))
        settled = np.flatnonzero(rows.signals.record_offsets >= self.terms.memory + warm_up)
        return replace(rows, history=history, settled=settled)

    def sample_for_scoring(self, rows: Rows, y: Any, n_rows: int) -> tuple[Rows, Array, Array]:
        """Return the started rows, the indices of at most `n_rows` of them, and all their targets.

        The seed is independent of any `random_state`, so that a search cannot tune the sample.
        """
        rows = self.started(rows, y)
        target = rows.output if y is None else self.read_target(y, rows)
        return rows, rows.sample(n_rows, np.random.default_rng(0)), target

    def _verify_rows(self, rows: Rows) -> None:
        if not np.isfinite(rows.output).all():
            raise ValueError("The model's output on X holds NaN or infinity.")
        tolerance = 1e-3 * rows.output.std(axis=0) + 1e-6 * np.abs(rows.output).max(axis=0)

        def has_mismatch(indices: Array) -> bool:
            # The reversed order exposes a step that reads neighboring rows. A tenth of the rows
            # may differ, because rounding can select another branch of a tree.
            indices = indices[:: -max(len(indices) // _N_VERIFIED_ROWS, 1)]
            is_different = np.abs(self(rows[indices]) - rows.output[indices]) > tolerance
            return bool(is_different.any(axis=1).mean() > 0.1)

        memory, first_length = (
            self.terms.memory,
            rows.signals.lengths[0] if rows.signals else len(rows),
        )
        if first_length > memory and has_mismatch(np.arange(memory, first_length)):
            if self.kind == "curves":
                raise ValueError(
                    "The model's output is random, or depends on other curves or on points past "
                    "twice the longest curve that the explainer was fitted on."
                )
            raise ValueError(
                "The model's output for a row depends on rows that the explainer cannot see: "
                "one of its steps has a memory of its own, or it is random. Use LagEmbedding "
                "for lags, or pass lags= with the model's memory."
            )
        starts = rows.signals.starts[1:] if rows.signals else np.empty(0, dtype=int)
        first_rows = np.union1d(starts, np.minimum(starts + 1, len(rows) - 1))
        if len(starts) and memory and has_mismatch(first_rows):
            raise ValueError(
                f"X has {len(starts) + 1} records, but the model loses them, so its windows cross "
                'their edges. Call set_output(transform="pandas") on the pipeline, or label the '
                "records in a record_column."
            )


def _select_data_kind(model: Any, X: Any, kind: str | None, window: WindowOptions) -> str:
    """Return the kind that the model declares, else the user's, else that which X suggests."""
    if (model_kind := get_data_kind(model)) != "table":
        if kind not in (None, model_kind):
            raise ValueError(f"kind={kind!r}, but the model's own steps take {model_kind}.")
        return model_kind
    is_curves = is_functional_data(X) or getattr(X, "ndim", 2) == 3
    return kind or ("signals" if window.lags else "curves" if is_curves else "table")


def _is_close(actual: Array, expected: Array) -> bool:
    tolerance = 1e-4 * expected.std(axis=0) + 1e-5 * np.abs(expected).max(axis=0)
    return actual.shape == expected.shape and bool(np.all(np.abs(actual - expected) <= tolerance))


def is_finite(rows: Array) -> bool:
    """Return True if rows hold only finite numbers."""
    return rows.dtype != object and bool(np.isfinite(rows.sum()))
