"""Route metadata such as `sample_weight` to a model's `fit` and to scorers."""

import warnings
from collections.abc import Callable, Mapping
from inspect import signature
from typing import Any

from sklearn import get_config
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

type Scorers = Mapping[str, Callable[..., float]]


def is_routing_enabled() -> bool:
    """Return True if scikit-learn's metadata routing is enabled."""
    return bool(get_config()["enable_metadata_routing"])


def accepts_sample_weight(scorer: Any) -> bool:
    """Return True if a scorer, or a `score` method, takes `sample_weight`."""
    if hasattr(scorer, "set_score_request"):
        return "sample_weight" in scorer.get_metadata_routing().score.requests
    return "sample_weight" in signature(scorer).parameters


def warn_unweighted(name: str) -> None:
    """Warn that the score called `name` ignores `sample_weight`."""
    warnings.warn(f"{name} does not support sample_weight, so it is unweighted.", stacklevel=3)


def make_router(owner: Any, model: Any, scorers: Scorers) -> MetadataRouter:
    """Return the router of a `fit` that fits `model` and calls `scorers`."""
    router = MetadataRouter(owner=owner)
    router.add(model=model, method_mapping=MethodMapping().add(caller="fit", callee="fit"))
    children = {f"scorer_{name}": scorer for name, scorer in scorers.items()}
    return router.add(**children, method_mapping=MethodMapping().add(caller="fit", callee="score"))


def route_params(
    owner: Any, model: Any, scorers: Scorers, params: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the arguments of the model's `fit`, and those of each scorer by its name.

    If routing is disabled, `fit` gets all of `params` and the scorers get `sample_weight`, as in
    `GridSearchCV`.
    """
    if is_routing_enabled():
        routed = process_routing(make_router(owner, model, scorers), "fit", **params)
        return routed["model"].fit, {name: routed[f"scorer_{name}"].score for name in scorers}
    score_params: dict[str, Any] = {name: {} for name in scorers}
    for name, scorer in scorers.items() if params.get("sample_weight") is not None else ():
        if accepts_sample_weight(scorer):
            score_params[name]["sample_weight"] = params["sample_weight"]
        else:
            warn_unweighted(f"The scorer {name!r}")
    return params, score_params
