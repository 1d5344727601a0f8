"""Find the installed explainers."""

import functools
from difflib import get_close_matches
from typing import Any

from sklearn_dynx import __version__
from sklearn_dynx.base.explainer import BaseExplainer
from sklearn_dynx.base.plugins import Registry, call_hooks
from sklearn_dynx.registry import built_in


@functools.cache
def get_explainer_registry() -> Registry[BaseExplainer]:
    """Return the built-in explainers and those of plugins, which are loaded on the first call."""
    registry = Registry(BaseExplainer)  # type: ignore[type-abstract]
    for name, explainer_class in call_hooks(built_in)["dynx_explainers"].items():
        registry.register_class(name, explainer_class, f"sklearn-dynx {__version__}")
    return registry.register_plugins("dynx_explainers")


def register_explainer(name: str, explainer_class: type[BaseExplainer]) -> None:
    """Make an explainer available by name in this process, without a plugin.

    It then appears in `list_explainers`, `get_explainer`, comparisons and reports.

    Parameters
    ----------
    name : str
        A name that no built-in explainer or plugin uses. Registering it again replaces the
        class, so that a notebook cell can be rerun.
    explainer_class : subclass of BaseExplainer

    Examples
    --------
    >>> from sklearn_dynx import LimeExplainer, get_explainer, register_explainer
    >>> class SvrLime(LimeExplainer):
    ...     @classmethod
    ...     def why_unsupported(cls, model):
    ...         return None if type(model).__name__ == "SVR" else "it explains only SVR"
    >>> register_explainer("svr_lime", SvrLime)
    >>> get_explainer("svr_lime")
    SvrLime()
    """
    get_explainer_registry().register_class(name, explainer_class)


def list_explainers(model: Any = None) -> dict[str, type[BaseExplainer]]:
    """Return the installed explainers, plugins included.

    Parameters
    ----------
    model : estimator, default=None
        If given, return only the explainers that support it.

    Returns
    -------
    explainers : dict of str to class

    Examples
    --------
    >>> from sklearn_dynx import TDNNRegressor, list_explainers
    >>> "volterra" in list_explainers(TDNNRegressor())
    True
    """
    registry = get_explainer_registry()
    return dict(registry.classes) if model is None else registry.select_supporting(model)


def get_explainer(name: str, **params: Any) -> BaseExplainer:
    """Create an explainer by name.

    Parameters
    ----------
    name : str
        A key of `list_explainers()`.
    **params
        The explainer's parameters.

    Returns
    -------
    explainer : BaseExplainer

    Examples
    --------
    >>> from sklearn_dynx import get_explainer
    >>> get_explainer("volterra", order=3)
    VolterraExplainer(order=3)
    """
    explainers = get_explainer_registry().classes
    if name not in explainers:
        close_names = get_close_matches(str(name), explainers, n=1)
        hint = f" Did you mean {close_names[0]!r}?" if close_names else ""
        raise ValueError(f"No explainer is named {name!r}; there are {sorted(explainers)}.{hint}")
    return explainers[name](**params)
