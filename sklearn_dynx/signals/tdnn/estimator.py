"""The time-delay neural network."""

from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np

from sklearn_dynx.base._compat import Interval, StrOptions
from sklearn_dynx.base.fitting import atomic_fit, limit_blas_threads, make_rng
from sklearn_dynx.base.limits import MAX_LM_WEIGHTS, MAX_WEIGHTS, check_limit, split_into_blocks
from sklearn_dynx.base.types import Array, Seed
from sklearn_dynx.data.columns import get_input_columns
from sklearn_dynx.data.lags import LAG_CONSTRAINTS, LagsLike, Terms, Windows
from sklearn_dynx.data.signals import Signals
from sklearn_dynx.graph.dense import ACTIVATIONS
from sklearn_dynx.graph.graph import Graph, make_delay_line
from sklearn_dynx.signals.estimator import SignalModel, TrainingData
from sklearn_dynx.signals.tdnn.initialization import (
    assign_decay_groups,
    initialize_network,
    reinitialize_units,
)
from sklearn_dynx.signals.tdnn.lag_selection import select_max_lag
from sklearn_dynx.signals.tdnn.network import (
    TimeDelayNetwork,
    WhitenedWindows,
    WindowBatches,
    WindowProblem,
    count_weights,
)
from sklearn_dynx.signals.tdnn.whitening import fit_whitening
from sklearn_dynx.training.callbacks import make_early_stopping, make_plateau_scheduler
from sklearn_dynx.training.estimator import check_layer_sizes
from sklearn_dynx.training.levenberg_marquardt import set_flat_weights

# Limits on the number of weights, for hidden_layer_sizes="auto" and for solver="auto". The cost
# of a Levenberg-Marquardt step grows with its square.
MAX_AUTO_WEIGHTS = 1_500
MAX_AUTO_LM_WEIGHTS = 3_000
DEFAULT_MAX_ITER = {"lm": 60, "adam": 300, "lbfgs": 100}


class TDNNRegressor(SignalModel):
    """A time-delay neural network: outputs as a function of lagged inputs.

    With one hidden layer, `y[t] = b0 + Σ_i c_i σ(b_i + Σ_j w_ij u[t-j])`, plus a linear
    bypass, where u is the input, σ the activation, and w, b, c and b0 are the weights. It
    standardizes the data, starts from a linear fit, and estimates the weight decay, so a
    short, noisy record gives a nearly linear model.

    Parameters
    ----------
    lags : "auto", int, list of int or dict, default="auto"
        `n` means lags 0 to n. A list gives exact lags. A dict gives either for each
        input, by column name or position. "auto" picks n from the training data.
    hidden_layer_sizes : "auto", int or tuple of int, default="auto"
        The units in each hidden layer; `()` is a linear model. "auto" is one layer of
        8 to 24 units, growing with the record, and fewer if there are many lags.
    activation : {"tanh", "logistic", "relu", "identity"}, default="tanh"
        The hidden units' activation.
    solver : {"auto", "lm", "adam", "lbfgs"}, default="auto"
        "auto" is Levenberg-Marquardt ("lm") up to 3,000 weights, and Adam beyond.
    record_column : str or int, default=None
        The column of X that labels each row's record. It is never an input.
    alpha : "auto" or float, default="auto"
        The weight decay, against the *sum* of squared standardized errors. "auto" is
        learned by Levenberg-Marquardt, and follows the linear fit's error otherwise.
    max_iter : int, default=None
        The maximum number of epochs. None is 60 for "lm", 300 for "adam" and 100 (of 20
        steps) for "lbfgs".
    validation_fraction : "auto" or float, default="auto"
        The fraction of rows held out, in contiguous blocks, for early stopping. "auto" is
        0.15, except that Levenberg-Marquardt holds out none unless a callback monitors the
        validation loss.
    learning_rate : float, default=0.01
        Adam's initial learning rate.
    batch_size : int, default=None
        Adam's batch size. None is a 32nd of the rows, from 16 to 512.
    callbacks : list, default=None
        skorch callbacks.
    device : str, default="cpu"
        Where torch runs the module. Levenberg-Marquardt itself runs on the CPU.
    random_state : int, RandomState or None, default=None
        Seeds the initial weights and the order of batches.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    lags_ : int, list of int or dict
        The lags in use.
    terms_ : Terms
        The input (`terms_.inputs`), lag (`terms_.lags`) and name of each window column.
    warm_up_ : int
        The number of rows at the start of each record that are excluded from training and `score`.
    hidden_layer_sizes_ : tuple of int
        The layer sizes in use.
    solver_ : str
        The solver in use.
    n_iter_ : int
        The number of epochs run.
    net_ : skorch.NeuralNet
        The net that trained `module_`, which maps windows to outputs in your units.

    Examples
    --------
    >>> from sklearn_dynx import TDNNRegressor
    >>> from sklearn_dynx.datasets import make_feedback_system
    >>> X, y = make_feedback_system(1500, random_state=0)
    >>> model = TDNNRegressor(lags=40, random_state=0).fit(X[:1000], y[:1000])
    >>> model.score(X[1000:], y[1000:]) > 0.999
    True
    """

    parameter_constraints: ClassVar = SignalModel.parameter_constraints | {
        "lags": [*LAG_CONSTRAINTS, StrOptions({"auto"})],
        "hidden_layer_sizes": ["array-like", Integral, StrOptions({"auto"})],
        "activation": [StrOptions(set(ACTIVATIONS))],
        "solver": [StrOptions({"auto", "lm", "adam", "lbfgs"})],
        "alpha": [Interval(Real, 0, None, closed="left"), StrOptions({"auto"})],
        "validation_fraction": [Interval(Real, 0, 0.5, closed="both"), StrOptions({"auto"})],
        "learning_rate": [Interval(Real, 0, None, closed="neither")],
        "batch_size": [Interval(Integral, 1, None, closed="left"), None],
    }

    def __init__(
        self,
        lags: LagsLike | str = "auto",
        hidden_layer_sizes: tuple[int, ...] | int | str = "auto",
        activation: str = "tanh",
        solver: str = "auto",
        *,
        record_column: str | int | None = None,
        alpha: float | str = "auto",
        max_iter: int | None = None,
        validation_fraction: float | str = "auto",
        learning_rate: float = 0.01,
        batch_size: int | None = None,
        callbacks: list[Any] | None = None,
        device: str = "cpu",
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self.lags = lags
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.solver = solver
        self.record_column = record_column
        self.alpha = alpha
        self.max_iter = max_iter
        self.validation_fraction = validation_fraction
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train the network on the rows after each record's warm-up.

        Parameters
        ----------
        X : array-like of shape (n_times, n_columns)
            The inputs, in time order.
        y : array-like of shape (n_times,) or (n_times, n_outputs)
            The measured outputs.
        sample_weight : array-like of shape (n_times,), default=None
            The weight of each row's error. A row of weight 0 is still an input of later windows.

        Returns
        -------
        self : TDNNRegressor
        """
        data = self._read_training_data(X, y, sample_weight)
        rng = make_rng(self.random_state)
        with limit_blas_threads():
            self.lags_ = select_max_lag(*data[:3]) if isinstance(self.lags, str) else self.lags
            columns = get_input_columns(self)
            self.terms_ = Terms.from_lags(self.lags_, data.signals.names, input_columns=columns)
            self.warm_up_ = self.terms_.memory
            rows = data.select_training_rows(self.warm_up_)
            self._train(self._refit_output_scaling(rows, data), rows, rng)
        self.n_iter_ = len(self.net_.history)
        return self

    def predict(self, X: Any) -> Array:
        """Predict the outputs, one row for each row of X.

        Parameters
        ----------
        X : array-like of shape (n_times, n_columns)
            The inputs, in time order.

        Returns
        -------
        y : ndarray of shape (n_times,) or (n_times, n_outputs)
        """
        signals = self._read_signals(X)
        return self._format_predictions(self._simulate(signals, None), signals)

    def to_graph(self) -> Graph:
        """Return the delay line and the network as a graph, in the user's units."""
        network = self.module_.to_dense_network()
        return make_delay_line(self.terms_).chain(network.to_graph())

    def _simulate(self, signals: Signals, measured: Array | None) -> Array:
        windows, network = Windows(signals, self.terms_), self.net_.module_.to_dense_network()
        blocks = split_into_blocks(len(windows), len(self.terms_))
        sums = (network.compute_input_sums(windows[rows]) for rows in blocks)
        return np.concatenate([network.forward_from_sums(block) for block in sums])

    def _train(self, data: TrainingData, rows: Array, rng: np.random.Generator) -> None:
        windows = Windows(data.signals, self.terms_)
        whitening = fit_whitening(windows, rows, data.y, data.weight)
        n_weights = self._select_size_and_solver(len(rows), len(whitening.prior_variance))
        offset = np.average(data.y[rows], axis=0, weights=data.weight[rows])
        template = initialize_network(
            whitening, offset, self.hidden_layer_sizes_, self.activation, rng
        )
        mean, scale = (values[self.terms_.inputs] for values in self._input_scaling)
        projection = (whitening.projection.T / scale).T
        center = mean + scale * whitening.center
        module = TimeDelayNetwork(template, center, projection, self._output_scaling)

        def make_dataset(subset: Array) -> Any:
            if not len(subset):
                return None
            features = WhitenedWindows(windows, subset, whitening.center, whitening.projection)
            arrays = features, data.y[subset], data.get_relative_weights(subset)
            if self.solver_ == "lm":
                return WindowProblem(module, *arrays)
            return WindowBatches(*arrays)

        train_rows, validation_rows = self._split_validation_rows(rows)
        validation_set = make_dataset(validation_rows)
        epochs, is_adam = self.max_iter or DEFAULT_MAX_ITER[self.solver_], self.solver_ == "adam"
        callbacks = []
        if len(validation_rows):
            callbacks.append(make_early_stopping(20 if is_adam else 8, 1e-3))
            if is_adam:
                callbacks.append(make_plateau_scheduler(5))
        if self.solver_ != "lm":
            unexplained = max(1 - np.sum(whitening.coefficients**2) / self.n_outputs_, 1e-3)
            alpha = 0.3 * unexplained if isinstance(self.alpha, str) else self.alpha
            module.decay = alpha / (len(train_rows) * self.n_outputs_)
            batch_size = self.batch_size or min(max(len(train_rows) // 32, 16), 512)
            options = {"lr": self.learning_rate, "batch_size": batch_size if is_adam else 8192}
            self.net_ = self._make_net(module, self.solver_, callbacks, **options)
            self.net_.fit_batches(make_dataset(train_rows), validation_set, epochs, rng)
            return

        settings: dict[str, Any] = {
            "optimizer__groups": assign_decay_groups(template, whitening.prior_variance)
        }
        if not isinstance(self.alpha, str):
            settings |= {"optimizer__decay": self.alpha, "optimizer__learn_decay": False}
        self.net_ = self._make_net(module, "lm", callbacks, **settings)
        stages = _plan_training_stages(len(train_rows), n_weights, epochs)
        for stage, (n_rows, n_epochs) in enumerate(stages):
            stage_rows = np.sort(rng.permutation(train_rows)[:n_rows])
            problem = make_dataset(stage_rows)
            if 0 < stage < min(len(stages) - 1, 3) and len(template.hidden) == 1:
                sample = slice(None, None, -(-n_rows // 50_000))
                weight = data.weight[stage_rows[sample]] / data.weight[stage_rows].mean()
                arrays = problem.features[sample], problem.target[sample], weight
                network = reinitialize_units(module.get_whitened_network(), *arrays)
                set_flat_weights(module.parameters(), network.get_flat_weights())
            self.net_.fit_batches(problem, validation_set, n_epochs)

    def _select_size_and_solver(self, n_rows: int, n_features: int) -> int:
        sizes = self.hidden_layer_sizes
        if isinstance(sizes, str):
            preferred_size = np.clip(np.sqrt(n_rows) / 12, 8, 24) * np.sqrt(self.n_outputs_)
            max_size = MAX_AUTO_WEIGHTS // (n_features + 1 + self.n_outputs_) - self.n_outputs_
            sizes = int(min(preferred_size, max(max_size, 4)))
        self.hidden_layer_sizes_ = check_layer_sizes(sizes)
        n_weights = count_weights(n_features, self.hidden_layer_sizes_, self.n_outputs_)
        check_limit("The number of weights", n_weights, MAX_WEIGHTS, "Use smaller layers.")
        self.solver_ = self.solver
        if self.solver == "auto":
            self.solver_ = "lm" if n_weights <= MAX_AUTO_LM_WEIGHTS else "adam"
        if self.solver_ == "lm":
            check_limit("The number of weights", n_weights, MAX_LM_WEIGHTS, 'Use solver="adam".')
        return n_weights

    def _split_validation_rows(self, rows: Array) -> tuple[Array, Array]:
        """Hold out five evenly spaced blocks. Single rows would leak through autocorrelation."""
        fraction = self.validation_fraction
        if isinstance(fraction, str):
            fraction = 0.15 * (self.solver_ != "lm" or self._callbacks_need_validation())
        is_validation = (np.arange(len(rows)) * 5 / len(rows)) % 1 >= 1 - fraction
        return rows[~is_validation], rows[is_validation]


def _plan_training_stages(n_rows: int, n_weights: int, epochs: int) -> list[tuple[int, int]]:
    """Return (n_rows, n_epochs) for each stage. Early stages subsample a long record."""
    subset_size = max(12 * n_weights, 10_000)
    if n_rows < 2 * subset_size or epochs < 10:
        return [(n_rows, epochs)]
    fifth = epochs // 5
    stages = [(subset_size, fifth), (subset_size, fifth), (2 * subset_size, epochs - 3 * fifth)]
    if n_rows < 16 * subset_size:
        return [*stages, (n_rows, fifth)]
    return [*stages, (8 * subset_size, fifth - fifth // 4), (n_rows, max(fifth // 4, 1))]
