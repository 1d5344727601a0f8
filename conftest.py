"""Keep the classes that a test or a doctest registers from reaching later tests."""

import pytest

from sklearn_dynx.adapters.lookup import get_adapter_registry
from sklearn_dynx.registry.discovery import get_explainer_registry


@pytest.fixture(autouse=True)
def _restore_registries(monkeypatch):
    for registry in (get_adapter_registry(), get_explainer_registry()):
        monkeypatch.setattr(registry, "classes", dict(registry.classes))
        monkeypatch.setattr(registry, "sources", dict(registry.sources))
