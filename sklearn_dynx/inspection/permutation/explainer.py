"""The permutation explainer."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.metrics import get_scorer_names

from sklearn_dynx.base._compat import StrOptions
from sklearn_dynx.base.fitting import atomic_fit, make_rng
from sklearn_dynx.base.limits import MAX_KERNEL_BYTES, check_memory
from sklearn_dynx.base.types import Array, Seed
from sklearn_dynx.data.feature_groups import FeatureGroups
from sklearn_dynx.data.fingerprint import was_trained_on
from sklearn_dynx.data.lags import Windows
from sklearn_dynx.data.values import get_output_names
from sklearn_dynx.inspection.deletion import compute_deletion_gain
from sklearn_dynx.inspection.feature_explainer import POSITIVE_INTEGER, FeatureExplainer
from sklearn_dynx.inspection.feature_plots import select_largest
from sklearn_dynx.inspection.permutation.importance import Importance
from sklearn_dynx.inspection.permutation.scoring import BatchScorer
from sklearn_dynx.inspection.permutation.shuffling import compute_directions, compute_score_losses
from sklearn_dynx.inspection.view import Rows

DEFAULT_MAX_ELEMENTS = 2**25
MIN_DEFAULT_SAMPLES = 5_000
MAX_SCORED_ROWS = 2_000
MAX_DIRECTION_FEATURES = 8


class PermutationExplainer(FeatureExplainer):
    """Measure the decrease in a model's score when a feature is shuffled between rows.

    For signals, the rows are windows, so each lag is shuffled separately. Neighboring lags are
    correlated and mask each other's importance; `groups="input"` avoids that. A dense first
    layer is evaluated once and then updated, with the same result.

    Parameters
    ----------
    n_repeats : int, default=10
        The number of permutations of each feature.
    scoring : str or callable, default=None
        A scikit-learn scorer. None is R² for a regressor and accuracy for a classifier.
    groups : None, "input", "lag", "point", int, dict or list, default=None
        The features that are shuffled together, as in `ShapleyExplainer`. With "input", a
        model with feedback is simulated again with that input circularly shifted in time.
    max_samples : int, default=None
        The maximum number of rows. None is `max(2**25 // n_columns, 5000)`.
    kind : {"signals", "curves", "table"}, default=None
        The kind of X, for a model that declares none.
    lags : int, default=None
        The largest lag that such a model reads, or the window of a model with feedback.
    n_jobs : int, default=None
        The number of joblib workers, parallel over features.
    random_state : int, RandomState or None, default=0
        Seeds the permutations, which are the same for all features.
    verbose : bool, default=False
        Whether to show a progress bar.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_dynx import PermutationExplainer, TDNNRegressor
    >>> u = np.random.default_rng(0).normal(size=(400, 1))
    >>> y = np.tanh(np.roll(u[:, 0], 3))
    >>> model = TDNNRegressor(5, 2, random_state=0).fit(u[:200], y[:200])
    >>> importance = PermutationExplainer().fit(model, u[200:], y[200:]).explain()
    >>> importance.feature_names[importance.importances_mean.argmax()]
    'x0[t-3]'
    """

    requires_y = True
    parameter_constraints: ClassVar = FeatureExplainer.parameter_constraints | {
        "n_repeats": POSITIVE_INTEGER,
        "scoring": [None, StrOptions(set(get_scorer_names())), callable],
        "max_samples": [None, *POSITIVE_INTEGER],
    }

    def __init__(
        self,
        n_repeats: int = 10,
        scoring: Any = None,
        groups: Any = None,
        *,
        max_samples: int | None = None,
        kind: str | None = None,
        lags: int | None = None,
        n_jobs: int | None = None,
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> None:
        self.n_repeats = n_repeats
        self.scoring = scoring
        self.groups = groups
        self.max_samples = max_samples
        self.kind = kind
        self.lags = lags
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    def fit(self, model: Any, X: Any, y: Any = None) -> Self:
        """Validate and store the model and the data. `explain` computes the importances.

        Parameters
        ----------
        model : fitted estimator
            It is not modified.
        X : array-like
            Inputs, preferably held out from the model's training.
        y : array-like
            The targets of X.

        Returns
        -------
        self : PermutationExplainer
        """
        self.look_at(model, X, y)
        self._seed, self._y = make_rng(self.random_state).integers(2**31), y
        self._is_training_data = was_trained_on(model, X)
        self._make_scorer(self.rows_, y, np.random.default_rng(self._seed))
        return self

    def explain(self, X: Any = None, y: Any = None) -> Importance:
        """Measure each feature's importance.

        Parameters
        ----------
        X : array-like, default=None
            Inputs; by default those passed to `fit`.
        y : array-like, default=None
            The targets of X.

        Returns
        -------
        importance : Importance
        """
        rows = self._read_rows(X)
        is_training = self._is_training_data if X is None else was_trained_on(self.view_.model, X)
        y = self._y if X is None and y is None else y
        return self._compute_importance(self.view_.started(rows, y), y, is_training)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the skill lost by deleting the top features, minus that for the bottom ones.

        The features are ranked on the data passed to `fit`.

        Parameters
        ----------
        X : array-like
            Held-out rows.
        y : array-like, default=None
            The measured outputs to score against; by default the model's predictions.

        Returns
        -------
        score : float
            From -1 to 1; a random ranking scores 0.
        """
        rows, positions, target = self._sample_scored_rows(X, y, MAX_SCORED_ROWS)
        means, owner = self.explain().importances_mean, self.players_.owner
        return compute_deletion_gain(self.view_, owner, rows[positions], target, means)

    def _make_scorer(self, rows: Rows, y: Any, rng: np.random.Generator) -> BatchScorer:
        """Validate y, and return a scorer for a sample of at most `max_samples` rows."""
        view = self.view_
        default_max_samples = max(DEFAULT_MAX_ELEMENTS // view.width, MIN_DEFAULT_SAMPLES)
        positions = rows.sample(self.max_samples or default_max_samples, rng)
        if len(positions) < 2:
            raise ValueError("Permutation importance needs at least 2 rows of X; got 1 sample.")
        size = self.n_repeats * max(len(positions) * view.n_outputs, len(self.players_))
        check_memory("The permutations", size, MAX_KERNEL_BYTES, "Reduce n_repeats or max_samples.")
        return BatchScorer(view, self.scoring, view.align_target(y, rows), len(rows), positions)

    def _compute_importance(self, rows: Rows, y: Any, is_training_data: bool) -> Importance:
        view, players, rng = self.view_, self.players_, np.random.default_rng(self._seed)
        scorer = self._make_scorer(rows, y, rng)
        inputs = rows[scorer.positions]
        if view.n_history and self.groups == "input":
            baseline = scorer.score_rows(inputs[None])[0]
            target = view.read_target(y, rows)
            losses = baseline - self._score_shifted_inputs(rows, target, scorer, rng)
            players = FeatureGroups.from_columns(view.terms.input_names)
        else:
            permutations = np.array([rng.permutation(len(inputs)) for _ in range(self.n_repeats)])
            baseline, losses = compute_score_losses(
                scorer, players, inputs, permutations, self.n_jobs, self.verbose
            )
        top_players = select_largest(losses.mean(axis=(1, 2)), MAX_DIRECTION_FEATURES)
        directions, signs = compute_directions(view, self.players_, inputs, top_players)
        n_targets = losses.shape[2]
        return Importance(
            per_target=losses.transpose(2, 0, 1),
            players=players,
            target_names=get_output_names(scorer.y, n_targets) if n_targets > 1 else [],
            output_names=view.output_names,
            classifies=view.classifies,
            scoring=scorer.name,
            baseline_score=float(baseline.mean()),
            directions=directions[: len(players)],
            effect_signs=signs[: len(players)],
            n_rows=len(inputs),
            on_training_rows=is_training_data,
        )

    def _score_shifted_inputs(
        self, rows: Rows, y: Array, scorer: BatchScorer, rng: np.random.Generator
    ) -> Array:
        """Score the model with each input circularly shifted, which also changes its state."""
        signals, scores = rows.signals, []
        assert signals is not None
        shifts = rng.integers(len(signals) // 8 + 1, 7 * len(signals) // 8 + 1, self.n_repeats)
        for column in range(len(signals.names)):
            for shift in shifts:
                values = signals.values.copy()
                values[:, column] = np.roll(values[:, column], shift)
                shifted = signals.with_values(values)
                history = self.view_.function.compute_history(shifted, y)
                windows = replace(rows, table=Windows(shifted, self.view_.terms), history=history)
                scores.append(scorer.score_rows(windows[scorer.positions][None]))
        return np.reshape(scores, (len(signals.names), self.n_repeats, -1))
