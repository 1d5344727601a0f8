"""Explain a pipeline by permuting its functional principal component scores."""

from copy import copy
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.utils.validation import check_is_fitted

from sklearn_dynx.adapters.ensembles import get_ensemble_members
from sklearn_dynx.base.composition import flatten_steps, join_steps
from sklearn_dynx.base.explainer import BaseExplainer
from sklearn_dynx.base.fitting import atomic_fit
from sklearn_dynx.base.limits import split_into_blocks
from sklearn_dynx.base.types import Array, Seed
from sklearn_dynx.curves.decomposition.base import MATMUL_BLOCK_SIZE, CurveDecomposition
from sklearn_dynx.curves.decomposition.importance import (
    STD_MULTIPLES,
    ComponentImportance,
    ComponentShapes,
    CurveSample,
    VariationMode,
)
from sklearn_dynx.data.containers import drop_index
from sklearn_dynx.data.curve_codec import CurveCodec
from sklearn_dynx.data.curves import is_functional_data
from sklearn_dynx.data.feature_groups import FeatureGroups
from sklearn_dynx.data.fingerprint import was_trained_on
from sklearn_dynx.data.grids import compute_trapezoid_weights
from sklearn_dynx.data.targets import get_target_names
from sklearn_dynx.data.values import get_output_names
from sklearn_dynx.inspection.inputs import RowLabels, align_input, check_curve_model_determinism
from sklearn_dynx.inspection.permutation.explainer import PermutationExplainer

# These bound the number of predictions: for the importance over time, and for an ensemble.
MAX_MAPPED_COMPONENTS, MAX_MAPPED_ROWS = 100, 100
MAX_ENSEMBLE_MEMBERS = 30
# These bound the size of the result: in curves, and in array elements.
MAX_SAMPLE_CURVES = 1_000
MAX_ELASTIC_MODE_VALUES = 2**21


def _split_after_fpca(model: Any) -> tuple[list[Any], Any] | None:
    """Return the steps through the last fPCA and the model of its scores, or None without one."""
    steps = flatten_steps(model)
    if isinstance(steps[-1], TransformedTargetRegressor):
        regressor = getattr(steps[-1], "regressor_", steps[-1].regressor)
        if regressor is not None and (split := _split_after_fpca(regressor)) is not None:
            score_model = copy(steps[-1])
            inner_steps, score_model.regressor_ = split
            return steps[:-1] + inner_steps, score_model
    stops = [i + 1 for i, step in enumerate(steps[:-1]) if isinstance(step, CurveDecomposition)]
    return (steps[: stops[-1]], join_steps(steps[stops[-1] :])) if stops else None


class ComponentExplainer(BaseExplainer):
    """Rank functional principal components by permutation importance (Goode et al. 2020).

    The scores are uncorrelated, unlike neighboring time points, so no component is a linear
    proxy for another. The importance is then mapped back onto the time axis. For bagging,
    forests and voting, the intervals include the variance between up to 30 members.

    Parameters
    ----------
    n_repeats : int, default=10
        The number of permutations of each component.
    scoring : str or callable, default=None
        A scikit-learn scorer. None is R² for a regressor and accuracy for a classifier,
        computed per target.
    n_jobs : int, default=None
        The number of joblib workers over components.
    random_state : int, RandomState or None, default=0
        Seeds the permutations.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    engine_ : PermutationExplainer
        The explainer of the steps after the fPCA, fitted on the scores.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn_dynx import ComponentExplainer, FunctionalPCA
    >>> from sklearn_dynx.datasets import make_signatures
    >>> X, y = make_signatures(400, 101, random_state=0)
    >>> model = make_pipeline(FunctionalPCA(), Ridge()).fit(X[:300], y[:300, 0])
    >>> importance = ComponentExplainer().fit(model, X[300:], y[300:, 0]).explain()
    >>> int(importance.time_importance.argmax())  # the index of the third peak
    75
    """

    requires_y = True
    parameter_constraints: ClassVar = {
        name: PermutationExplainer.parameter_constraints[name]
        for name in ("n_repeats", "scoring", "n_jobs", "random_state", "verbose")
    }

    def __init__(
        self,
        n_repeats: int = 10,
        scoring: Any = None,
        *,
        n_jobs: int | None = None,
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> None:
        self.n_repeats = n_repeats
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @classmethod
    def why_unsupported(cls, model: Any) -> str | None:
        """Return why `model` cannot be explained, or None if it can."""
        if _split_after_fpca(model) is None:
            return "it needs a pipeline with an fPCA step (FunctionalPCA or ElasticFPCA)"
        return super().why_unsupported(model)

    @atomic_fit
    def fit(self, model: Any, X: Any, y: Any = None) -> Self:
        """Store the model and the data, and compute the scores.

        Parameters
        ----------
        model : fitted pipeline
            With an fPCA step. It is not modified.
        X : curves
            Preferably held out from the model's training data.
        y : array-like of shape (n_curves,) or (n_curves, n_targets)
            Their targets.

        Returns
        -------
        self : ComponentExplainer
        """
        self.check_model(model)
        split = _split_after_fpca(model)
        assert split is not None
        self._model, self._X, self._y = model, align_input(model, X), y
        self._steps, self._score_model = split
        if len(self._steps) > 1:
            check_curve_model_determinism(model, self._X)
        self._scores = self._compute_scores(X)
        self.engine_ = PermutationExplainer(**self.get_params())
        self.engine_.fit(self._score_model, self._scores, self._align_target(X, y))
        return self

    def explain(self, X: Any = None, y: Any = None) -> ComponentImportance:
        """Measure each component's importance.

        Parameters
        ----------
        X : curves, default=None
            By default those given to `fit`.
        y : array-like, default=None
            Their targets.

        Returns
        -------
        importance : ComponentImportance
        """
        check_is_fitted(self)
        scores = self._scores if X is None else self._compute_scores(X)
        if X is None:
            X, y = self._X, self._y if y is None else y
        X, y = align_input(self._model, X), self._align_target(X, y)
        fpca, importance = self._steps[-1], self.engine_.explain(scores, y)
        importance.players = FeatureGroups.from_columns(fpca.get_feature_names_out().tolist())
        importance.on_training_rows = was_trained_on(self._model, X)
        importance.members = self._compute_member_importances(scores, y)
        shapes, scores = self._compute_shapes(importance.importances_mean), np.asarray(scores)

        codec = CurveCodec(X, getattr(self._steps[0], "layout_", None))
        n_times = shapes.mean.shape[1]
        has_matching_grid = codec.layout_.has_grid and len(codec.layout_.grid) == n_times
        layout = codec.layout_ if has_matching_grid else fpca.layout_
        grid, rows = layout.grid[:n_times], slice(None, None, -(-len(scores) // MAX_SAMPLE_CURVES))
        curves = codec.encode(X).reshape(len(scores), len(codec.layout_.channels), -1)
        targets = pd.DataFrame(np.asarray(y).reshape(len(scores), -1)[rows])
        targets.columns = get_output_names(y, targets.shape[1])
        target_importances = importance.per_target.mean(axis=2)
        return ComponentImportance(
            **vars(importance),
            explained_variance_ratio=fpca.explained_variance_ratio_,
            grid=grid,
            time_name=layout.time_name,
            channels=layout.channels,
            shapes=shapes,
            time_per_target=self._map_to_time(target_importances, scores, shapes.loadings, grid),
            sample=CurveSample(curves[rows, :, :n_times].copy(), scores[rows], targets),
        )

    def score(self, X: Any, y: Any = None) -> float:
        """Return the score drop from deleting the top components, minus that for the bottom.

        The components are ranked on the data given to `fit`.

        Parameters
        ----------
        X : curves
            Held-out curves.
        y : array-like, default=None
            The reference targets; by default the model's predictions.

        Returns
        -------
        score : float
            From -1 to 1; a random ranking gets 0.
        """
        check_is_fitted(self)
        return self.engine_.score(self._compute_scores(X), self._align_target(X, y))

    def _compute_scores(self, X: Any) -> Any:
        # Without their labels, the engine matches the scores with the aligned y by position.
        return drop_index(join_steps(self._steps).transform(align_input(self._model, X)))

    def _align_target(self, X: Any, y: Any) -> Any:
        labels = RowLabels.from_input(self._model, X)
        return drop_index(labels.read_target(self._model, y, get_target_names(self._y)))

    def _compute_member_importances(self, scores: Any, y: Any) -> Array | None:
        """Return the mean importances for each member of an ensemble, or None for other models."""
        members = get_ensemble_members(self._score_model)[:MAX_ENSEMBLE_MEMBERS]
        if len(members) < 2:
            return None
        if (classes := getattr(self._score_model, "classes_", None)) is not None:
            # An ensemble trains its members on class indices.
            class_lists, y = classes if isinstance(classes, list) else [classes], np.asarray(y)
            pairs = zip(class_lists, y.reshape(len(y), -1).T, strict=True)
            indices = [pd.Index(labels).get_indexer(column) for labels, column in pairs]
            y = np.column_stack(indices).reshape(y.shape)
        explainers = (clone(self.engine_).fit(member, scores, y) for member in members)
        return np.array([explainer.explain().importances_mean for explainer in explainers])

    def _invert_preprocessing(self, curves: Any) -> Array:
        """Invert the steps before the fPCA, back to an alignment or a noninvertible step."""
        for step in reversed(self._steps[:-1]):
            if not hasattr(step, "inverse_transform") or hasattr(step, "warpings"):
                break
            curves = step.inverse_transform(curves)
        if is_functional_data(curves):
            # The grid of an FDataGrid rises, even where that of the fPCA falls.
            return curves.data_matrix.transpose(0, 2, 1)[..., self._steps[-1].grid_.argsort()]
        curves = np.asarray(curves, dtype=float)
        return curves.reshape(len(curves), -1, curves.shape[-1])

    def _compute_shapes(self, importances: Array) -> ComponentShapes:
        fpca = self._steps[-1]
        std_scores = np.diag(np.sqrt(fpca.explained_variance_))

        def reconstruct_curves(scores: Array) -> Array:
            return self._invert_preprocessing(fpca.inverse_transform(scores))

        mean = reconstruct_curves(np.zeros_like(std_scores[:1]))[0]
        if not hasattr(fpca, "amplitude_and_phase"):
            return ComponentShapes(mean, reconstruct_curves(std_scores) - mean, {})
        modes, n_modes = {}, max(MAX_ELASTIC_MODE_VALUES // (len(STD_MULTIPLES) * mean.size), 10)
        for component in np.argsort(-importances, kind="stable")[:n_modes].tolist():
            scores = np.outer(STD_MULTIPLES, std_scores[component])
            aligned, warps = fpca.amplitude_and_phase(scores)
            aligned = self._invert_preprocessing(aligned)
            modes[component] = VariationMode(reconstruct_curves(scores), aligned, warps)
        loadings = (reconstruct_curves(std_scores) - reconstruct_curves(-std_scores)) / 2
        return ComponentShapes(mean, loadings, modes)

    def _compute_effects(self, scores: Array, components: Array) -> Array:
        """Return central differences of ±1 sd, of shape (n_rows, n_components, n_outputs)."""
        is_perturbed = np.arange(scores.shape[1]) == components[:, None]
        offsets = is_perturbed * np.sqrt(self._steps[-1].explained_variance_)
        scores, effects = scores[:: -(-len(scores) // MAX_MAPPED_ROWS)], []
        for rows in split_into_blocks(len(scores), offsets.size, MATMUL_BLOCK_SIZE):
            perturbed = scores[rows, None, None] + np.stack([offsets, -offsets])
            outputs = self.engine_.view_(perturbed.reshape(-1, scores.shape[1]))
            outputs = outputs.reshape(*perturbed.shape[:3], -1)
            effects.append(outputs[:, 0] - outputs[:, 1])
        return np.concatenate(effects)

    def _map_to_time(
        self, importances: Array, scores: Array, loadings: Array, grid: Array
    ) -> Array:
        """Return each target's importance density, `I(t) ∝ mean((Σₖ sₖ √Iₖ ξₖ(t))²)` over rows.

        Iₖ is the importance of component k, ξₖ its unit-norm loading, and sₖ its normalized
        effect in a row. Summing before squaring cancels the oscillations of the components at
        times that the model does not use.
        """
        weights = compute_trapezoid_weights(grid)
        components = np.argsort(-importances.max(axis=0), kind="stable")[:MAX_MAPPED_COMPONENTS]
        norms = np.sqrt(np.sum(loadings[components] ** 2 @ weights, axis=1) + 1e-300)
        unit_loadings = loadings[components] / norms[:, None, None]
        classes, sections = getattr(self._score_model, "classes_", None), len(importances)
        if isinstance(classes, list) and len(importances) > 1:
            sections = np.cumsum([len(labels) for labels in classes])[:-1].tolist()
        effects = np.split(self._compute_effects(scores, components), sections, axis=2)
        densities = []
        for importance, effect in zip(np.maximum(importances, 0), effects, strict=True):
            effect = effect.transpose(0, 2, 1).reshape(-1, len(components))
            effect *= np.sqrt(importance[components] / (np.sum(effect**2, axis=0) + 1e-300))
            density = np.sum(np.tensordot(effect, unit_loadings, axes=1) ** 2, axis=0)
            densities.append(density * importance.sum() / (np.sum(density @ weights) + 1e-300))
        return np.array(densities)
