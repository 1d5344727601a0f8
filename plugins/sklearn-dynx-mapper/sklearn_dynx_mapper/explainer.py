"""Estimate reliability from the held-out loss of curves with similar sensitivity maps."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.cluster import DBSCAN
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, StratifiedKFold, check_cv, cross_val_predict
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_consistent_length, check_scalar, gen_batches
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from sklearn_dynx import BaseExplainer, SensitivityExplainer, was_trained_on
from sklearn_dynx.data.targets import check_labels_present, get_target_names
from sklearn_dynx.inspection.inputs import RowLabels, align_input, count_samples, select_samples
from sklearn_dynx_mapper.reliability import MapperGraph, ReliabilityMap

Array = NDArray[Any]

N_TIME_BINS = 4
MAX_PCA_COMPONENTS = 30
BATCH_SIZE = 100
MIN_TRAINING_CURVES = 10
# Below 1, because a risk estimated from 10 neighbors is noisier than the model's probabilities.
RISK_EXPONENT = 0.3


class MapperExplainer(BaseExplainer):
    """Estimate the reliability of a machine's predictions, and find similar training curves.

    The training curves' sensitivity maps are embedded by UMAP and clustered into a Mapper graph.
    The neighbors of a new curve are the training curves with the nearest sensitivity maps.

    For a classifier, the risk r is the mean of the neighbors' held-out loss and of their
    disagreement with the predicted class, divided by the overall mean loss. The reliability is
    `p₁ / (p₁ + p₂ r^0.3)`, where p₁ and p₂ are the two highest class probabilities. For a
    regressor, it is the neighbors' held-out R², clipped to [0, 1].

    Parameters
    ----------
    n_neighbors : int, default=10
        The number of neighbors of each curve, which also sets UMAP's neighborhood size.
    n_cubes : int, default=5
        The number of intervals in Mapper's cover, along each axis of the embedding.
    cv : int or splitter, default=5
        The folds that give each training curve a held-out loss. A `FrozenEstimator` that was
        not trained on X is not refitted.
    n_jobs : int, default=None
        The number of joblib workers over folds.
    random_state : int or None, default=0
        Seeds the folds and UMAP.

    Attributes
    ----------
    graph_ : MapperGraph
        The training curves' embedding, losses and graph.

    Examples
    --------
    >>> from sklearn_dynx import DenseMachineClassifier, get_explainer
    >>> from sklearn_dynx.datasets import make_signatures
    >>> X, y = make_signatures(70, 30, noise=2, random_state=0)
    >>> machine = DenseMachineClassifier(max_iter=5, random_state=0).fit(X[:60], y[:60, 0])
    >>> get_explainer("mapper").fit(machine, X[:60], y[:60, 0]).explain(X[60:]).similar.shape
    (10, 10)
    """

    requires_y = True

    def __init__(
        self,
        n_neighbors: int = 10,
        n_cubes: int = 5,
        *,
        cv: Any = 5,
        n_jobs: int | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.n_cubes = n_cubes
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state

    @classmethod
    def why_unsupported(cls, model: Any) -> str | None:
        """Return why `model` cannot be explained, or None if it can."""
        if not SensitivityExplainer.supports(model):
            return SensitivityExplainer.why_unsupported(model)
        return None if is_classifier(model) or is_regressor(model) else "it needs labels or targets"

    def fit(self, model: Any, X: Any, y: Any = None) -> Self:
        """Compute the held-out losses, and build the Mapper graph.

        Parameters
        ----------
        model : fitted machine
            It is not modified.
        X : curves
            The reference curves, usually the training curves.
        y : array-like
            Their labels or targets.

        Returns
        -------
        self : MapperExplainer
        """
        self.check_model(model)
        check_scalar(self.n_neighbors, "n_neighbors", Integral, min_val=2)
        check_scalar(self.n_cubes, "n_cubes", Integral, min_val=1, max_val=100)
        if y is None:
            raise ValueError("MapperExplainer requires y to be passed, to compute the loss.")
        X, target_names = align_input(model, X), get_target_names(y)
        sensitivity = SensitivityExplainer(weighted=False).fit(model, X)
        features = _compute_sensitivity_features(sensitivity, model, X)
        y = _read_target(model, X, y, target_names)
        check_consistent_length(features, y)
        if len(y) < MIN_TRAINING_CURVES:
            raise ValueError(f"X must have at least {MIN_TRAINING_CURVES} curves; got {len(y)}.")
        loss = _compute_loss(model, self._predict_held_out(model, X, y), y, y)
        n_neighbors = min(self.n_neighbors, len(y) - 1)
        pca = PCA(min(MAX_PCA_COMPONENTS, *features.shape), random_state=0)
        reducer = make_pipeline(StandardScaler(), pca)
        points = reducer.fit_transform(features)
        self.graph_ = self._build_graph(self._compute_embedding(points, n_neighbors), loss)
        self._model, self._X, self._y, self._target_names = model, X, y, target_names
        self._sensitivity, self._reducer = sensitivity, reducer
        self._neighbor_index = NearestNeighbors(n_neighbors=n_neighbors).fit(points)
        return self

    def explain(self, X: Any = None, y: Any = None) -> ReliabilityMap:
        """Estimate the reliability of the prediction for each curve.

        Parameters
        ----------
        X : curves, default=None
            By default those given to `fit`, each excluded from its own neighbors.
        y : None
            Ignored.

        Returns
        -------
        map : ReliabilityMap
        """
        check_is_fitted(self)
        graph, model, points = self.graph_, self._model, None
        if X is not None:
            X = align_input(model, X)
            features = _compute_sensitivity_features(self._sensitivity, model, X)
            points = self._reducer.transform(features)
        distances, neighbors = self._neighbor_index.kneighbors(points)
        weights = np.exp(-2 * (distances / np.maximum(distances[:, -1:], 1e-300)) ** 2)
        weights /= weights.sum(axis=1, keepdims=True)
        local_loss = np.sum(weights * graph.loss[neighbors], axis=1)
        reliability, confidence = np.clip(1 - local_loss, 0, 1), None
        if is_classifier(model):
            proba = model.predict_proba(self._X if X is None else X)
            y_pred, confidence = model.classes_[proba.argmax(axis=1)], proba.max(axis=1)
            disagreement = np.sum(weights * (self._y.ravel()[neighbors] != y_pred[:, None]), axis=1)
            risk = (local_loss + disagreement) / 2 / max(graph.loss.mean(), 1e-12)
            reliability = confidence / (confidence + np.sort(proba)[:, -2] * risk**RISK_EXPONENT)
        nearest = np.arange(len(neighbors)) if X is None else neighbors[:, 0]
        coordinates, nodes = graph.embedding[nearest], graph.node_assignments[nearest]
        if X is not None:
            # Stay near the nearest neighbor: the centroid of all may lie between two clusters.
            coordinates += 0.2 * (np.median(graph.embedding[neighbors], axis=1) - coordinates)
        return ReliabilityMap(
            graph, reliability, local_loss, confidence, neighbors, coordinates, nodes
        )

    def score(self, X: Any, y: Any = None) -> float:
        """Return the Spearman correlation between the reliability and the negative loss.

        Parameters
        ----------
        X : curves
            Held-out curves.
        y : array-like, default=None
            Their labels or targets. Without them, the score is the R² of the neighbors' mean
            target as a prediction of the model's output.

        Returns
        -------
        score : float
        """
        from scipy.stats import spearmanr

        explanation, model, X = self.explain(X), self._model, align_input(self._model, X)
        outputs = model.predict_proba(X) if is_classifier(model) else model.predict(X)
        if y is None:
            targets = self._y.reshape(-1, 1) == model.classes_ if is_classifier(model) else self._y
            return float(r2_score(outputs, targets[explanation.similar].mean(axis=1)))
        loss = _compute_loss(model, outputs, _read_target(model, X, y, self._target_names), self._y)
        if not (np.ptp(loss) and np.ptp(explanation.reliability)):
            return 0.0
        return float(spearmanr(-explanation.reliability, loss).statistic)

    def _predict_held_out(self, model: Any, X: Any, y: Array) -> Array:
        method = "predict_proba" if is_classifier(model) else "predict"
        if isinstance(model, FrozenEstimator):
            if not was_trained_on(model, X):
                return getattr(model, method)(X)
            model = model.estimator
        cv = self.cv
        if isinstance(cv, Integral):
            splitter_class = StratifiedKFold if is_classifier(model) else KFold
            cv = splitter_class(cv, shuffle=True, random_state=self.random_state)
        if count_samples(model, X) != len(X):
            # scikit-learn would split a panel frame within its curves.
            splits = list(check_cv(cv).split(y, y))
            predictions = Parallel(self.n_jobs)(
                delayed(_predict_fold)(model, X, y, method, *split) for split in splits
            )
            return np.concatenate(predictions)[np.argsort(np.hstack([test for _, test in splits]))]
        return cross_val_predict(clone(model), X, y, cv=cv, method=method, n_jobs=self.n_jobs)

    def _compute_embedding(self, points: Array, n_neighbors: int) -> Array:
        from umap import UMAP

        umap = UMAP(
            n_neighbors + 1,
            init="pca",
            n_jobs=1,
            random_state=self.random_state,
            compatibility_layout=True,
        )
        return np.asarray(umap.fit_transform(points), dtype=float)

    def _build_graph(self, embedding: Array, loss: Array) -> MapperGraph:
        from kmapper import Cover, KeplerMapper

        # With min_samples=1 DBSCAN labels no point as noise, so every curve is in a node.
        clusterer = DBSCAN(eps=np.ptp(embedding, axis=0).max() / (2 * self.n_cubes), min_samples=1)
        graph = KeplerMapper().map(
            embedding, embedding, clusterer, Cover(self.n_cubes, 0.35), remove_duplicate_nodes=True
        )
        indices = {name: index for index, name in enumerate(graph["nodes"])}
        edges = [(indices[a], indices[b]) for a, linked in graph["links"].items() for b in linked]
        nodes = [np.array(members) for members in graph["nodes"].values()]
        return MapperGraph(embedding, loss, nodes, edges)


def _predict_fold(model: Any, X: Any, y: Array, method: str, train: Array, test: Array) -> Array:
    fitted_model = clone(model).fit(select_samples(model, X, train), y[train])
    return getattr(fitted_model, method)(select_samples(model, X, test))


def _read_target(model: Any, X: Any, y: Any, default_names: list[str] | None) -> Array:
    """Return y in the row order of X and in the column order of the model's outputs."""
    y = RowLabels.from_input(model, X).read_target(model, y, default_names)
    check_labels_present(y)
    return np.asarray(y)


def _compute_sensitivity_features(explainer: SensitivityExplainer, model: Any, X: Any) -> Array:
    """Return the square root of each curve's sensitivities, averaged in `N_TIME_BINS` bins."""
    rows = []
    for batch in gen_batches(count_samples(model, X), BATCH_SIZE):
        for values in explainer.explain(select_samples(model, X, batch)).values:
            if values.ndim == 2:
                # Drop the padding. Repeating makes any length divisible by the number of bins.
                values = values[:, np.isfinite(values[0])].repeat(N_TIME_BINS, axis=1)
                values = values.reshape(len(values), N_TIME_BINS, -1).mean(axis=2)
            rows.append(np.sqrt(values.ravel(), dtype=float))
    return np.array(rows)


def _compute_loss(model: Any, outputs: Array, y: Array, y_train: Array) -> Array:
    """Return 1 - P(true class), or the squared error divided by the variance of `y_train`."""
    if is_classifier(model):
        return 1 - np.sum(outputs * (y.reshape(-1, 1) == model.classes_), axis=1)
    variance = np.maximum(np.var(y_train, axis=0), 1e-300)
    return ((outputs.reshape(y.shape) - y) ** 2 / variance).reshape(len(y), -1).mean(axis=1)
