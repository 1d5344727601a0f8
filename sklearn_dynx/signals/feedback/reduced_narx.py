"""The reduced 2nn-2-1 NARX network."""

from functools import partial
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from sklearn_dynx.base._compat import Interval, StrOptions
from sklearn_dynx.base.types import Seed
from sklearn_dynx.data.columns import find_index
from sklearn_dynx.data.lags import LagsLike, format_term_name
from sklearn_dynx.signals.estimator import TrainingData
from sklearn_dynx.signals.feedback.candidates import Candidate, StructureSearch
from sklearn_dynx.signals.feedback.constants import SEARCH
from sklearn_dynx.signals.feedback.narx_base import BaseNARXRegressor
from sklearn_dynx.signals.feedback.network import FeedbackNetwork, NetworkStructure
from sklearn_dynx.signals.feedback.reduced_network import (
    fold_linear_layer,
    make_tied_network,
    parameterize_tied_units,
)
from sklearn_dynx.signals.feedback.search import compute_simulation_error

if TYPE_CHECKING:
    import sympy

ACTIVATION_NAMES = {"linear": "identity", "identity": "identity", "tanh": "tanh"}


class ReducedNARXRegressor(BaseNARXRegressor):
    """The 2nn-2-1 network of Romero Ugalde et al. (2015), with tied units, stored reduced.

    One branch of nn units reads the past inputs and one the past simulated outputs::

        r_b = Σ_i V_bi φ1(J_u · W_bi)       r_a = Σ_i V_ai φ1(J_ŷ · W_ai)
        ŷ = X φ3(Z_b φ2(r_b) + Z_a φ2(r_a) + Z_h)

    The units of a branch start equal and stay so. Training thus costs as much as for a
    2-2-1 network, and the linear layer then folds away. These equations are a
    reconstruction from the paper's text. With several outputs, each has its own network.

    Parameters
    ----------
    input_lags : "auto", int, list of int or dict, default="auto"
        `n` means lags 0 to n. A list gives exact lags. A dict gives either for each
        input. "auto" finds each input's dead time, and the order, from the data.
    output_lags : "auto", int or list of int, default="auto"
        `n` means lags 1 to n of the simulated outputs; 0 means no feedback.
    n_neurons : int, default=50
        nn. It adds no capacity: it only changes the path that steepest descent takes.
    activations : tuple of three of {"linear", "tanh"}, default=("linear", "tanh", "tanh")
        φ1, φ2 and φ3. At least one must be linear.
    solver : {"lm", "sgd"}, default="lm"
        Levenberg-Marquardt, or the paper's steepest descent (on all rows at each step).
    learning_rate : float, default=0.01
        The initial rate of steepest descent. It is halved whenever a step overshoots.
    record_column : str or int, default=None
        The column of X that labels each row's record. It is never an input.
    loss : {"squared_error", "huber"}, default="squared_error"
        "huber" is robust to outliers in y.
    n_init : "auto" or int, default="auto"
        The maximum number of random starts. "auto" is 8 for up to 3,000 rows, else 4.
    max_iter : int, default=None
        The maximum number of epochs of the selected start, over all stages; None is 200.
    callbacks : list, default=None
        skorch callbacks. They are called for every start and stage.
    device : str, default="cpu"
        The device of `module_`. Training and simulation are compiled for the CPU.
    random_state : int, RandomState or None, default=None
        Seeds the starts.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    warm_up_ : int
        The number of leading rows of each record that set its state in `score`.
    n_iter_ : int
        The number of epochs of the selected start.
    net_ : skorch.NeuralNet
        The net that trained `module_`.

    Examples
    --------
    >>> from sklearn_dynx import ReducedNARXRegressor
    >>> from sklearn_dynx.datasets import make_feedback_system
    >>> X, y = make_feedback_system(600, random_state=0)
    >>> model = ReducedNARXRegressor(0, 1, n_init=1, random_state=0).fit(X, y)
    >>> model.n_parameters_
    6
    >>> sorted(map(str, model.formula().free_symbols))
    ['x0[t]', 'y[t-1]']
    """

    parameter_constraints: ClassVar = BaseNARXRegressor.parameter_constraints | {
        "n_neurons": [Interval(Integral, 1, None, closed="left")],
        "activations": [tuple, list],
        "solver": [StrOptions({"lm", "sgd"})],
        "learning_rate": [Interval(Real, 0, None, closed="neither")],
    }

    def __init__(
        self,
        input_lags: LagsLike | str = "auto",
        output_lags: int | list[int] | str = "auto",
        n_neurons: int = 50,
        activations: tuple[str, str, str] = ("linear", "tanh", "tanh"),
        *,
        solver: str = "lm",
        learning_rate: float = 0.01,
        record_column: str | int | None = None,
        loss: str = "squared_error",
        n_init: int | str = "auto",
        max_iter: int | None = None,
        callbacks: list[Any] | None = None,
        device: str = "cpu",
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self.input_lags = input_lags
        self.output_lags = output_lags
        self.n_neurons = n_neurons
        self.activations = activations
        self.solver = solver
        self.learning_rate = learning_rate
        self.record_column = record_column
        self.loss = loss
        self.n_init = n_init
        self.max_iter = max_iter
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def formula(self, output: int | str = 0, digits: int = 6) -> sympy.Expr:
        """Return the reduced network's equation for `ŷ[t]`, in the user's names and units.

        Parameters
        ----------
        output : int or str, default=0
            The output, by position or name.
        digits : int, default=6
            The significant digits, beyond those that a large offset of a signal takes. A model
            with slow poles needs many to be simulated.

        Returns
        -------
        formula : sympy.Expr
        """
        from sklearn_dynx.graph.sympy_backend import build_formulas

        model, outputs = self.module_.to_recurrence(), self._output_scaling
        lags = range(1, model.n_states // self.n_outputs_ + 1)
        names = [format_term_name(name, lag) for lag in lags for name in self.output_names_]
        mean, scale = (
            np.append(np.tile(output_values, len(lags)), input_values[model.terms.inputs])
            for output_values, input_values in zip(outputs, self._input_scaling, strict=True)
        )
        # Terms of the size of the offsets cancel, which costs that many digits.
        digits += int(np.log10(max(np.abs(mean / scale).max(), 1)))
        network = model.network.prepend_affine(0 * mean, 1 / scale, -mean / scale)
        formulas = build_formulas(
            network.rescale_outputs(outputs.scale, outputs.mean).centered_graph,
            names + model.terms.names,
            digits,
        )
        return formulas[find_index(output, self.output_names_, "output")]

    def _check_parameters(self, data: TrainingData) -> None:
        super()._check_parameters(data)
        names = [ACTIVATION_NAMES.get(name) for name in self.activations]
        if len(names) != 3 or None in names or "identity" not in names:
            raise ValueError(
                'activations must be three of "linear" and "tanh", at least one of them linear, '
                f"or the network cannot be reduced. Got {self.activations!r}."
            )
        if self.solver == "sgd" and self.loss == "huber":
            raise ValueError('loss="huber" needs solver="lm". Got solver="sgd".')

    def _initialize_network(
        self, linear: NetworkStructure, search: StructureSearch, rng: np.random.Generator
    ) -> NetworkStructure:
        """Shrink the input scale until the error is near that of `linear`, even if it resonates."""
        input_scale = rng.uniform(0.1, 0.4, (2, self.n_outputs_))
        names = tuple(ACTIVATION_NAMES[name] for name in self.activations)
        datasets = search.split.validation, search.split.full.subsample_rows(SEARCH.max_search_rows)
        compute_error = partial(compute_simulation_error, prior=None, robust=search.robust)
        limits = [(d, SEARCH.divergence_ratio * compute_error(linear, data=d)) for d in datasets]
        for _ in range(8):
            network = make_tied_network(linear, names, input_scale)
            if all(compute_error(network, data=data) < limit for data, limit in limits):
                break
            input_scale /= 3
        return network

    def _make_candidate(self, structure: NetworkStructure, search: StructureSearch) -> Candidate:
        if self.solver == "lm":
            return super()._make_candidate(structure, search)
        structure, gradient_scale = parameterize_tied_units(structure, self.n_neurons)
        settings = {"lr": self.learning_rate, "optimizer__scale": gradient_scale}
        return Candidate(self._make_net(FeedbackNetwork(structure), "descent", [], **settings))

    def _train_on_all_rows(self, candidate: Candidate, search: StructureSearch) -> None:
        super()._train_on_all_rows(candidate, search)
        self.net_.module_.set_structure(fold_linear_layer(candidate.structure))
