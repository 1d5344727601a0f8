"""A reliability map of a parametric machine's predictions."""

from sklearn_dynx import BaseExplainer, hookimpl
from sklearn_dynx_mapper.explainer import MapperExplainer
from sklearn_dynx_mapper.reliability import ReliabilityMap

__all__ = ["MapperExplainer", "ReliabilityMap"]


@hookimpl
def dynx_explainers() -> dict[str, type[BaseExplainer]]:
    """Register the explainer under the name `mapper`."""
    return {"mapper": MapperExplainer}
