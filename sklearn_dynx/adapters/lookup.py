"""Find the object that implements the protocols for a model."""

import functools
import sys
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from sklearn_dynx.adapters.base import ModelAdapter
from sklearn_dynx.base.composition import iterate_estimators
from sklearn_dynx.base.plugins import Registry
from sklearn_dynx.base.protocols import implements_protocol
from sklearn_dynx.base.tags import DataKind, ModelTags
from sklearn_dynx.base.types import Array


@functools.cache
def get_adapter_registry() -> Registry[ModelAdapter]:
    """Return the adapters of the installed plugins, which are loaded on the first call."""
    return Registry(ModelAdapter).register_plugins("dynx_model_adapters")


def register_model_adapter(name: str, adapter_class: type[ModelAdapter]) -> None:
    """Make an adapter available in this process, without a plugin.

    Parameters
    ----------
    name : str
        A name that no plugin uses. Registering it again replaces the class.
    adapter_class : subclass of ModelAdapter

    Examples
    --------
    >>> from sklearn_dynx import ModelAdapter, adapt_model, register_model_adapter
    >>> class Plant:
    ...     pass
    >>> class PlantAdapter(ModelAdapter):
    ...     @classmethod
    ...     def supports(cls, model):
    ...         return isinstance(model, Plant)
    >>> register_model_adapter("plant", PlantAdapter)
    >>> type(adapt_model(Plant())).__name__
    'PlantAdapter'
    """
    get_adapter_registry().register_class(name, adapter_class)


def adapt_model(model: Any) -> Any:
    """Return the object that implements the protocols for a model.

    Parameters
    ----------
    model : object

    Returns
    -------
    adapted : object
        The model itself if it has `model_tags` or if no adapter supports it. Otherwise the first
        adapter that does, with those of plugins before the built-in ones.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LinearRegression
    >>> from sklearn_dynx import adapt_model
    >>> graph = adapt_model(LinearRegression().fit([[0], [1]], [1, 3])).to_graph()
    >>> graph(np.array([[2.0]])).round(6)
    array([[5.]])
    """
    if hasattr(model, "model_tags"):
        return model
    if plugin_adapters := list(get_adapter_registry().select_supporting(model).values()):
        return plugin_adapters[0](model)
    # The built-in adapters import this module, and those for torch are needed only after torch.
    from sklearn_dynx.adapters.pipelines import PipelineAdapter
    from sklearn_dynx.adapters.scikit_learn import LinearModelAdapter, MLPAdapter

    candidates: list[type[ModelAdapter]] = [PipelineAdapter, MLPAdapter, LinearModelAdapter]
    if "torch" in sys.modules:
        from sklearn_dynx.adapters.torch_modules import SkorchAdapter, TorchModuleAdapter

        candidates += [TorchModuleAdapter, SkorchAdapter]
    return next((adapter(model) for adapter in candidates if adapter.supports(model)), model)


def get_protocol(model: Any, protocol: type) -> Any:
    """Return the object that implements `protocol` for `model`, or None."""
    adapted = adapt_model(model)
    return adapted if implements_protocol(adapted, protocol) else None


def get_model_tags(model: Any) -> ModelTags:
    """Return the tags of `model` itself, not those of the estimators that it contains."""
    return getattr(adapt_model(model), "model_tags", ModelTags())


def get_data_kind(model: Any) -> DataKind:
    """Return the data kind of the first estimator in `model` that declares one."""
    kinds = (get_model_tags(estimator).data_kind for estimator in iterate_estimators(model))
    return next((kind for kind in kinds if kind != "table"), "table")


def get_predictor(model: Any) -> Any:
    """Return the adapter of `model` if it defines `predict`, and otherwise the model."""
    adapted = adapt_model(model)
    return adapted if hasattr(adapted, "predict") else model


def is_classifier_model(model: Any) -> bool:
    """Return True for a scikit-learn classifier; unlike `is_classifier`, accept any object."""
    return hasattr(model, "__sklearn_tags__") and is_classifier(model)


def compute_model_output(model: Any, X: Any) -> Array:
    """Return what is explained, as (n_rows, n_outputs): predictions or class probabilities."""
    methods = ["predict_proba", "decision_function"] if is_classifier_model(model) else ["predict"]
    predictor = get_predictor(model)
    for method in methods:
        if hasattr(predictor, method):
            output = getattr(predictor, method)(X)
            # A multi-output classifier returns a list with an array for each target.
            is_list = method != "predict" and isinstance(output, list)
            output = np.hstack(output) if is_list else np.asarray(output, dtype=float)
            return output.reshape(len(output), -1)
    raise ValueError(f"{type(model).__name__} has none of {methods}, so it has no numeric output.")
