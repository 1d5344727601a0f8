"""The graph of a pipeline or a target transformation, composed from those of its steps."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.decomposition import PCA, IncrementalPCA, TruncatedSVD
from sklearn.feature_selection import SelectorMixin
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    RobustScaler,
    StandardScaler,
)
from sklearn.utils.metaestimators import available_if

from sklearn_dynx.adapters.base import ModelAdapter
from sklearn_dynx.adapters.lookup import get_data_kind, get_model_tags, get_protocol
from sklearn_dynx.base.composition import (
    find_final_estimator,
    flatten_steps,
    format_step_input,
    join_steps,
)
from sklearn_dynx.base.protocols import GraphConvertible, StatefulModel
from sklearn_dynx.base.scaling import Scaling
from sklearn_dynx.base.types import Array
from sklearn_dynx.graph.dense import DenseNetwork
from sklearn_dynx.graph.folding import fold_graph
from sklearn_dynx.graph.graph import INPUT, AffineMap, Graph, GraphMixin
from sklearn_dynx.graph.nodes import Affine, Link

_SCALERS = StandardScaler | MinMaxScaler | MaxAbsScaler | RobustScaler
_PROJECTIONS = PCA | IncrementalPCA | TruncatedSVD | SelectorMixin


def is_affine(transformer: Any) -> bool:
    """Return True if a transformer, or a pipeline of them, is affine everywhere."""
    return transformer is not None and all(map(_is_affine_step, flatten_steps(transformer)))


def _is_affine_step(step: Any) -> bool:
    if isinstance(step, ColumnTransformer):
        branches = getattr(step, "transformers_", step.transformers)
        return all(isinstance(branch, str) or is_affine(branch) for _, branch, _ in branches)
    if isinstance(step, FunctionTransformer):
        return step.func is None
    if isinstance(step, _SCALERS | _PROJECTIONS):
        return not getattr(step, "clip", False)
    return bool(getattr(step, "is_affine", False))


def measure_affine_map(
    transform: Callable[[Array], Any], sample: Array, is_diagonal: bool = False
) -> AffineMap:
    """Measure an affine map by finite differences of one deviation from the mean of `sample`."""
    center, scale = Scaling.from_values(sample)
    step = (center + scale) - center
    probes = np.vstack([center, center + (step if is_diagonal else np.diag(step))])
    images = np.asarray(transform(probes), dtype=float).reshape(len(probes), -1)
    changes = images[1:] - images[0]
    matrix = changes[0] / step if is_diagonal else changes / step[:, None]
    return AffineMap(center, matrix, images[0])


def measure_target_scaling(model: TransformedTargetRegressor) -> tuple[Array, Array] | None:
    """Return the scale and the offset of the inverse target transform, if it is only that."""
    steps = flatten_steps(model.transformer_)
    if not all(isinstance(s, _SCALERS | FunctionTransformer) and is_affine(s) for s in steps):
        return None
    probes = np.outer([0.0, 1.0], np.ones(steps[0].n_features_in_))
    offset, unit_image = np.asarray(model.transformer_.inverse_transform(probes))
    return unit_image - offset, offset


def has_dense_graph(model: Any) -> bool:
    """Return True if every step is affine or has a graph that holds for rows of any length."""
    steps, estimator, target_transforms = find_final_estimator(model)
    scalers = [wrapper.transformer for wrapper in target_transforms]
    return all(scaler is None or is_affine(scaler) for scaler in scalers) and all(
        is_affine(step)
        or (get_protocol(step, GraphConvertible) and get_model_tags(step).data_kind != "curves")
        for step in [*steps, estimator]
    )


def compose_graph(model: Any, sample: Array | None = None) -> Graph | None:
    """Return the graph of a fitted model, or None if one of its steps has none.

    `sample` holds typical rows, near which the affine steps are measured most accurately.
    """
    if not has_dense_graph(model):
        return None
    steps, estimator, target_transforms = find_final_estimator(model)
    graph = Graph({})
    for step in [*steps, estimator]:
        if getattr(step, "record_column", None) is not None:
            return None
        if is_affine(step):
            sample = _make_typical_rows(step) if sample is None else sample
            transform = partial(_transform_rows, step)
            affine_map = measure_affine_map(transform, sample, isinstance(step, _SCALERS))
            graph, sample = graph.chain(affine_map.to_graph()), transform(sample)
        else:
            graph, sample = graph.chain(get_protocol(step, GraphConvertible).to_graph()), None
    for scaling in map(measure_target_scaling, target_transforms):
        if scaling is None:
            return None
        graph = graph.chain(Graph({"target": Affine({INPUT: scaling[0]}, scaling[1])}))
    return graph


def _transform_rows(step: Any, rows: Array) -> Array:
    return np.asarray(step.transform(format_step_input(step, rows)), dtype=float)


def _make_typical_rows(step: Any) -> Array:
    """Return two rows in the range on which a scaler was fitted; zeros and ones for other steps."""
    rows = np.outer([0.0, 1.0], np.ones(step.n_features_in_))
    return np.asarray(step.inverse_transform(rows)) if isinstance(step, _SCALERS) else rows


def split_dense_network(graph: Graph | None, n_inputs: int) -> tuple[DenseNetwork | None, Any]:
    """Return a graph as a dense network and a link; None for each part that it does not have."""
    if graph is None:
        return None, None
    nodes = dict(graph.nodes)
    link = nodes.popitem()[1] if isinstance(nodes.get(graph.output_name), Link) else None
    network = fold_graph(Graph(nodes), n_inputs)
    return network, network and link


def _has_graph(adapter: ModelAdapter) -> bool:
    return has_dense_graph(adapter.model)


def _has_state(adapter: ModelAdapter) -> bool:
    return _has_graph(adapter) and get_data_kind(adapter.model) == "signals"


class PipelineAdapter(GraphMixin, ModelAdapter):
    """The protocols for a `Pipeline` or a `TransformedTargetRegressor` with affine steps."""

    step = available_if(_has_state)(GraphMixin.step)
    to_torch = available_if(_has_graph)(GraphMixin.to_torch)

    @classmethod
    def supports(cls, model: Any) -> bool:
        """Return True for a model that wraps its final estimator in other steps."""
        is_target_wrapper = isinstance(model, TransformedTargetRegressor)
        return isinstance(model, Pipeline) or (is_target_wrapper and model.regressor is not None)

    @available_if(_has_state)
    def make_initial_state(self, inputs: Array) -> Array:
        """Return the state at rest, which a final estimator with feedback determines itself."""
        state = super().make_initial_state(inputs)
        steps, estimator, _ = find_final_estimator(self.model)
        if stateful := get_protocol(estimator, StatefulModel):
            graph = (compose_graph(join_steps(steps)) if steps else None) or Graph({})
            _, transformed = graph.step(state[:, : graph.n_states], inputs)
            state[:, graph.n_states :] = stateful.make_initial_state(transformed)
        return state

    @available_if(_has_graph)
    def to_graph(self) -> Graph:
        """Return the graphs of the steps, joined."""
        if (graph := compose_graph(self.model)) is None:
            raise ValueError(
                "to_graph() supports no record_column in a pipeline, and only scalers as target "
                f"transformers. Got {self.model}."
            )
        return graph
