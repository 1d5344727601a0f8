"""The plugin of the tutorial."""

from typing import Any, Self

import numpy as np

from sklearn_dynx import AttributionExplainer, BaseExplainer, hookimpl


class OcclusionExplainer(AttributionExplainer):
    """Measure how the output changes when one feature takes other rows' values."""

    def __init__(self, n_background: int = 20, groups: Any = None) -> None:
        self.n_background = n_background
        self.groups = groups

    def fit(self, model: Any, X: Any, y: Any = None) -> Self:
        """Sample the background rows from X."""
        self.look_at(model, X)
        indices = self.rows_.sample(self.n_background, np.random.default_rng(0))
        self.background_ = self.rows_[indices]
        return self

    def attribute(self, rows: Any, positions: Any) -> dict[str, Any]:
        """Replace each feature in turn by its background values."""
        inputs, output, differences = rows[positions], rows.output[positions], []
        for feature in range(len(self.players_)):
            is_occluded = self.players_.owner == feature
            occluded = np.where(is_occluded, self.background_[:, None], inputs)
            occluded_output = self.view_(np.concatenate(occluded)).reshape(-1, *output.shape)
            differences.append(output - occluded_output.mean(axis=0))
        values = np.stack(differences, axis=1)
        return {"values": values, "base_values": output - values.sum(axis=1), "method": "Occlusion"}


@hookimpl
def dynx_explainers() -> dict[str, type[BaseExplainer]]:
    """Register the explainer."""
    return {"occlusion": OcclusionExplainer}
