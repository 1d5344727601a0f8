"""The hooks that plugins implement."""

from typing import Any

import pluggy

PROJECT = "sklearn_dynx"

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@hookspec
def dynx_explainers() -> dict[str, Any]:  # type: ignore[empty-body]
    """Return the plugin's subclasses of `BaseExplainer`, by the names that users ask for."""


@hookspec
def dynx_model_adapters() -> dict[str, Any]:  # type: ignore[empty-body]
    """Return the plugin's subclasses of `ModelAdapter`, by name."""
