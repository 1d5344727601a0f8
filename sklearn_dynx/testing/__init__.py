"""The conformance kit for explainers."""

from sklearn_dynx.testing.model_checks import check_model
from sklearn_dynx.testing.runner import check_explainer, parametrize_with_checks

__all__ = ["check_explainer", "check_model", "parametrize_with_checks"]
