"""List the installed explainers and model adapters, their sources, and the failed plugins."""

import platform
import warnings
from importlib.metadata import version

from sklearn_dynx import __version__
from sklearn_dynx.adapters.lookup import get_adapter_registry
from sklearn_dynx.base.plugins import load_plugins
from sklearn_dynx.registry.discovery import get_explainer_registry


def main() -> None:
    """Print the list."""
    with warnings.catch_warnings(action="ignore"):
        registries = get_explainer_registry(), get_adapter_registry()
    libraries = ", ".join(f"{name} {version(name)}" for name in ("scikit-learn", "torch", "numba"))
    print(f"sklearn-dynx {__version__} on Python {platform.python_version()}, {libraries}\n")
    failures = [(plugin.source, plugin.error) for plugin in load_plugins() if plugin.error]
    for registry in registries:
        failures += registry.failures
        for name, registered_class in registry.classes.items():
            print(f"{name:<22}{registered_class.__name__:<30}{registry.sources[name]}")
    for source, problem in failures:
        print(f"\nFAILED {source}: {problem}")


if __name__ == "__main__":
    main()
