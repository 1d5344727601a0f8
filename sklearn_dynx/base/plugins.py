"""Load the installed plugins, and keep the classes that they provide."""

import functools
import warnings
from collections.abc import Mapping
from importlib.metadata import entry_points
from typing import Any, NamedTuple, Self

import pluggy

from sklearn_dynx.base import hooks

HOOK_NAMES = "dynx_explainers", "dynx_model_adapters"
USER_SOURCE = "user code"


class Plugin(NamedTuple):
    """A distribution, the classes that each of its hooks returned, and its loading error."""

    source: str
    classes_by_hook: dict[str, Mapping[Any, Any]]
    error: str | None = None


def call_hooks(module: Any) -> dict[str, Mapping[Any, Any]]:
    """Return the result of each hook that `module` implements."""
    manager = pluggy.PluginManager(hooks.PROJECT)
    manager.add_hookspecs(hooks)
    manager.register(module)
    manager.check_pending()
    results = {name: result for name in HOOK_NAMES for result in getattr(manager.hook, name)()}
    if not results or not all(isinstance(result, Mapping) for result in results.values()):
        raise TypeError(f"it needs a @hookimpl {' or '.join(HOOK_NAMES)} that returns a dict")
    return results


@functools.cache
def load_plugins() -> list[Plugin]:
    """Load each plugin separately; pluggy's own loader would stop at the first that raises."""
    plugins = []
    for point in entry_points(group=hooks.PROJECT):
        source = f"{point.dist.name} {point.dist.version}" if point.dist else point.value
        try:
            plugins.append(Plugin(source, call_hooks(point.load())))
        except (Exception, SystemExit) as error:
            message = f"it could not be loaded ({type(error).__name__}: {error})"
            plugins.append(Plugin(source, {}, message))
            _warn_about_plugin(source, message)
    return sorted(plugins, key=lambda plugin: plugin.source)


def _warn_about_plugin(source: str, problem: str) -> None:
    warnings.warn(f"Problem with the sklearn_dynx plugin {source}: {problem}.", stacklevel=2)


class Registry[Base]:
    """Subclasses of `base_class` by name, the source of each, and the entries that were skipped."""

    def __init__(self, base_class: type[Base]) -> None:
        self.base_class = base_class
        self.classes: dict[str, type[Base]] = {}
        self.sources: dict[str, str] = {}
        self.failures: list[tuple[str, str]] = []

    def register_class(self, name: Any, subclass: Any, source: str = USER_SOURCE) -> None:
        """Add a class. Only the source that has a name may replace its class."""
        is_subclass = isinstance(subclass, type) and issubclass(subclass, self.base_class)
        if not (isinstance(name, str) and is_subclass):
            raise TypeError(
                f"Expected a str and a subclass of {self.base_class.__name__}, got {name!r} and "
                f"{subclass!r}"
            )
        if self.sources.setdefault(name, source) != source:
            raise ValueError(f"The name {name!r} belongs to {self.sources[name]}")
        self.classes[name] = subclass

    def register_plugins(self, hook_name: str) -> Self:
        """Add the classes of one hook of every plugin. An invalid entry gives a warning."""
        for source, classes_by_hook, _ in load_plugins():
            problems = []
            for name, subclass in classes_by_hook.get(hook_name, {}).items():
                try:
                    self.register_class(name, subclass, source)
                except (TypeError, ValueError) as error:
                    problems.append(f"{name!r} is skipped ({error})")
            if problems:
                self.failures.append((source, "; ".join(problems)))
                _warn_about_plugin(*self.failures[-1])
        return self

    def select_supporting(self, model: Any) -> dict[str, type[Base]]:
        """Return the classes whose `supports(model)` is true. One that raises gives a warning."""
        selected = {}
        for name, subclass in self.classes.items():
            try:
                if subclass.supports(model):  # type: ignore[attr-defined]
                    selected[name] = subclass
            except Exception as error:
                problem = f"{name!r} is skipped, as its supports() raised {error!r}"
                _warn_about_plugin(self.sources[name], problem)
        return selected
