"""The built-in explainers, registered like any plugin's."""

from sklearn_dynx.base.explainer import BaseExplainer
from sklearn_dynx.base.hooks import hookimpl
from sklearn_dynx.curves.decomposition.explainer import ComponentExplainer
from sklearn_dynx.curves.machines.explainer import SensitivityExplainer
from sklearn_dynx.inspection.activations.explainer import ActivationExplainer
from sklearn_dynx.inspection.lime import LimeExplainer
from sklearn_dynx.inspection.permutation.explainer import PermutationExplainer
from sklearn_dynx.inspection.shapley.explainer import ShapleyExplainer
from sklearn_dynx.sequences.automata.explainer import AutomatonExplainer
from sklearn_dynx.signals.volterra.explainer import VolterraExplainer


@hookimpl
def dynx_explainers() -> dict[str, type[BaseExplainer]]:
    """Return the built-in explainers."""
    return {
        "volterra": VolterraExplainer,
        "shapley": ShapleyExplainer,
        "lime": LimeExplainer,
        "permutation": PermutationExplainer,
        "activations": ActivationExplainer,
        "components": ComponentExplainer,
        "sensitivity": SensitivityExplainer,
        "automaton": AutomatonExplainer,
    }
