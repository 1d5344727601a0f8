"""Take wrappers and pipelines apart."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from sklearn_dynx.base._compat import BaseSearchCV, get_output_config
from sklearn_dynx.base.types import Array


def unwrap_model(model: Any) -> Any:
    """Return the model that predicts, from inside searches and other delegating wrappers."""
    while True:
        if isinstance(model, FrozenEstimator):
            model = model.estimator
        elif isinstance(model, BaseSearchCV):
            model = getattr(model, "best_estimator_", model.estimator)
        elif {"model", "explainer"} <= vars(model).keys():
            model = getattr(model, "model_", getattr(model, "best_estimator_", model.model))
        else:
            return model


def flatten_steps(model: Any) -> list[Any]:
    """Return the steps of nested pipelines in order; for any other model, the model alone."""
    model = unwrap_model(model)
    if not isinstance(model, Pipeline):
        return [model]
    steps = [step for _, step in model.steps if step is not None and not isinstance(step, str)]
    return [inner for step in steps for inner in flatten_steps(step)]


def join_steps(steps: list[Any]) -> Any:
    """Return fitted steps as one estimator."""
    if len(steps) == 1:
        return steps[0]
    return Pipeline([(f"step{index}", step) for index, step in enumerate(steps)])


class FinalEstimator(NamedTuple):
    """A model's last estimator, the steps before it, and the target transforms around it."""

    steps: list[Any]
    estimator: Any
    target_transforms: list[TransformedTargetRegressor]

    def transform_input(self, X: Any) -> Any:
        """Return X as the last estimator receives it."""
        return join_steps(self.steps).transform(X) if self.steps else X

    def inverse_transform_output(self, output: Array) -> Array:
        """Return the last estimator's outputs as the whole model returns them."""
        for wrapper in self.target_transforms:
            output = np.asarray(wrapper.transformer_.inverse_transform(output))
        return output


def find_final_estimator(model: Any) -> FinalEstimator:
    """Find the last estimator, through pipelines and target transforms."""
    *steps, last = flatten_steps(model)
    if not isinstance(last, TransformedTargetRegressor) or last.regressor is None:
        return FinalEstimator(steps, last, [])
    inner = find_final_estimator(getattr(last, "regressor_", last.regressor))
    return FinalEstimator(steps + inner.steps, inner.estimator, [*inner.target_transforms, last])


def iterate_children(model: Any) -> Iterator[Any]:
    """Yield the estimators that a model holds directly, fitted or not."""
    for value in vars(model).values():
        for item in value if isinstance(value, list) else [value]:
            for candidate in item if isinstance(item, tuple) else [item]:
                if isinstance(candidate, BaseEstimator):
                    yield candidate


def iterate_estimators(model: Any) -> Iterator[Any]:
    """Yield a model and every estimator nested in it, in the order of the data flow."""
    yield model
    for child in iterate_children(model):
        yield from iterate_estimators(child)


def format_step_input(step: Any, values: Array) -> Any:
    """Return rows with the shape, the container and the column names of the fit of `step`."""
    if hasattr(step, "layout_"):
        return step.layout_.restore_input_format(values)
    names = getattr(step, "feature_names_in_", None)
    if names is None:
        return values
    # A step does not store its input's container, but `Pipeline.set_output` configures all steps.
    if "polars" in (get_output_config("transform", s)["dense"] for s in flatten_steps(step)):
        return nw.from_numpy(values, list(names), backend="polars").to_native()
    return pd.DataFrame(values, columns=names, copy=False)
