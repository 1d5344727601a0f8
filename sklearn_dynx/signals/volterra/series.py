"""The Volterra series of a model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sklearn_dynx.adapters.window_function import WindowFunction, WindowOptions
from sklearn_dynx.base.explanation import Explanation
from sklearn_dynx.base.formatting import format_count, format_list, format_percent, format_score
from sklearn_dynx.base.limits import MAX_KERNEL_BYTES, check_memory, split_into_blocks
from sklearn_dynx.base.tags import ModelTags
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.columns import ColumnSchema, find_index, get_record_column_index
from sklearn_dynx.data.lags import Terms, Windows
from sklearn_dynx.data.signals import read_signals
from sklearn_dynx.data.values import read_operating_point
from sklearn_dynx.signals.volterra.plotting import Response, plot_series
from sklearn_dynx.signals.volterra.polynomial import FactoredPolynomial

if TYPE_CHECKING:
    import sympy
    from matplotlib.axes import Axes


class _SeriesWindowFunction(WindowFunction):
    """A Volterra series as a function of windows."""

    def __init__(self, series: VolterraSeries) -> None:
        self.terms, self.record_column = series.terms, get_record_column_index(series.columns)
        self.polynomial = series.polynomial

    def __call__(self, rows: Array) -> Array:
        """Evaluate the series."""
        return self.polynomial(rows)


@dataclass(repr=False, eq=False)
class VolterraSeries(Explanation):
    """`y[t] = h0 + Σ_n Σ_j h_n[j1..jn] d[t-j1]…d[t-jn]` with `d = u - around`, in user units.

    The result of `VolterraExplainer.explain`. Kernels are per sample: they are not divided
    by the sampling time.

    Attributes
    ----------
    fidelity : float
        R² against the model's output, on rows that the series was not fitted to.
    relative_error : float
        The RMSE on those rows, divided by the standard deviation of the model's output.
    input_range : dict of str to (float, float)
        The range of each input on which the fidelity was measured.
    order_shares : ndarray of shape (order,)
        The share of the series' variance that each order adds to the lower ones, about
        `around`. They sum to 1.
    around : ndarray of shape (n_inputs,)
        The expansion point of the kernels, order shares, gain, formula and plots.
    operating_point : ndarray of shape (n_inputs,)
        The same as `around`.
    terms : Terms
        The input (`terms.inputs`) and lag (`terms.lags`) along each axis of a kernel.
    feature_names : list of str
        The name of each term.
    output_names : list of str
        The name of each output.
    method : str
        "fitted" or "taylor".

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from sklearn.linear_model import LinearRegression
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import PolynomialFeatures
    >>> from sklearn_dynx import LagEmbedding, VolterraExplainer
    >>> X = pd.DataFrame({"u": np.random.default_rng(0).normal(size=300)})
    >>> y = 2 * X.u + X.u * X.u.shift(1, fill_value=X.u[0])
    >>> model = make_pipeline(LagEmbedding(1), PolynomialFeatures(), LinearRegression())
    >>> series = VolterraExplainer().fit(model.fit(X, y), X).explain()
    >>> series.formula(digits=3)
    1.0*u[t-1]*u[t] + 2.0*u[t]
    >>> print(series.kernel(2)[0, 1].round(6))
    0.5
    """

    polynomial: FactoredPolynomial
    terms: Terms
    feature_names: list[str]
    output_names: list[str]
    method: str
    around: Array
    fidelity: float
    relative_error: float
    input_range: dict[str, tuple[float, float]]
    order_shares: Array
    output_spans: Array
    term_sizes: Array
    n_rows: int
    response: Response
    columns: ColumnSchema
    flat_output: bool

    model_tags = ModelTags("signals")

    @property
    def order(self) -> int:
        """The highest order."""
        return self.polynomial.order

    @property
    def operating_point(self) -> Array:
        """The expansion point, `around`."""
        return self.around

    def make_window_function(self, options: WindowOptions) -> WindowFunction:
        """Return the series as a function of windows, so that it can be explained itself."""
        return _SeriesWindowFunction(self)

    def predict(self, X: Any, order: int | None = None) -> Array:
        """Evaluate the series, one row for each row of X.

        Parameters
        ----------
        X : array-like of shape (n_times, n_columns)
            The inputs, with the columns that the explainer was fitted on.
        order : int, default=None
            Truncate the series after this order, expanded about `around`.

        Returns
        -------
        y : ndarray of shape (n_times,) or (n_times, n_outputs)
        """
        signals = read_signals(self.columns, X, reset=False)
        signals.check_order(self.terms.memory)
        polynomial = self.polynomial
        if order is not None:
            self._check_order(order)
            polynomial = self.to_polynomial()
        windows = Windows(signals, self.terms)
        blocks = split_into_blocks(len(windows), len(self.terms))
        by_degree = (polynomial.evaluate_degrees(windows[block]) for block in blocks)
        y = np.concatenate([values[:order].sum(axis=0) for values in by_degree])
        y += polynomial.constant
        return signals.restore_order(y[:, 0] if self.flat_output else y)

    def kernel(self, n: int, output: int | str = 0, around: Any = None) -> Array:
        """Return the symmetric kernel of order n.

        Parameters
        ----------
        n : int
            The order; 0 gives the constant.
        output : int or str, default=0
            The output, by position or name.
        around : float or array-like of shape (n_inputs,), default=None
            Expand the same series in powers of `u - around`; by default `self.around`.

        Returns
        -------
        kernel : ndarray of shape (n_terms,) * n
            Each axis follows `feature_names`, so blocks off the diagonal are the
            cross-kernels between inputs.
        """
        self._check_order(n)
        description = f"A dense kernel of order {n} on {len(self.terms):,} terms"
        hint = "predict, to_frame and frequency_response do not need a dense kernel."
        check_memory(description, len(self.terms) ** int(n), MAX_KERNEL_BYTES, hint)
        return self.to_polynomial(around).compute_kernel(n, self._find_output(output))

    def cross_kernel(self, *inputs: int | str, output: int | str = 0) -> Array:
        """Return the block of a kernel whose axes are the lags of the given inputs.

        Parameters
        ----------
        *inputs : int or str
            One input for each axis, by position or name.
        output : int or str, default=0
            The output, by position or name.

        Returns
        -------
        block : ndarray
        """
        axes = [np.flatnonzero(self._get_input_mask(key)) for key in inputs]
        return self.kernel(len(inputs), output)[np.ix_(*axes)]

    def frequency_response(
        self,
        *frequencies: Any,
        inputs: Any = 0,
        output: int | str = 0,
        sampling_time: float = 1.0,
        around: Any = None,
    ) -> Array:
        """Return `H_n(f1, ..., fn) = Σ_j h_n[j1..jn] exp(-2πi (f1 j1 + ... + fn jn) T)`.

        Parameters
        ----------
        *frequencies : array-like
            One argument for each order: `(f)` gives H1 and `(f1, f2)` gives H2. They
            broadcast, so `(f[:, None], f)` gives a grid.
        inputs : int, str or a list of them, default=0
            The input of each frequency argument.
        output : int or str, default=0
            The output, by position or name.
        sampling_time : float, default=1.0
            T in the equation. With 1, frequencies are in cycles per sample.
        around : float or array-like of shape (n_inputs,), default=None
            As in `kernel`.

        Returns
        -------
        response : complex ndarray
        """
        n = len(frequencies)
        if not 1 <= n <= self.order:
            raise ValueError(f"frequencies must be 1 to {self.order} arrays, got {n}.")
        inputs = inputs if isinstance(inputs, list | tuple) else [inputs] * n
        if len(inputs) != n:
            raise ValueError(f"inputs must have {n} items, one per frequency array, got {inputs}.")
        directions, weights = self.to_polynomial(around).decompose_into_ridges(n)
        weights = weights[:, self._find_output(output)]
        grids = [np.asarray(f, dtype=float)[..., None] for f in frequencies]
        exponents = -2j * np.pi * sampling_time * self.terms.lags
        phasors = [
            np.exp(grid * exponents) * self._get_input_mask(key)
            for grid, key in zip(grids, inputs, strict=True)
        ]
        response = np.zeros(np.broadcast_shapes(*(g.shape[:-1] for g in grids)), dtype=complex)
        for block in split_into_blocks(len(weights), response.size, size=2**20):
            product = weights[block]
            for phasor in phasors:
                product = product * (phasor @ directions[:, block])
            response += product.sum(axis=-1)
        return response

    def formula(
        self, output: int | str = 0, max_terms: int | str | None = "auto", digits: int = 6
    ) -> sympy.Expr:
        """Return the series as a sympy expression; `sympy.latex` converts it to LaTeX.

        Parameters
        ----------
        output : int or str, default=0
            The output, by position or name.
        max_terms : int, "auto" or None, default="auto"
            Keep this many terms, the largest of each order, and write `…` for the rest.
            None keeps all. "auto" keeps all if there are at most 120, and 12 otherwise.
        digits : int, default=6
            The significant digits. A number that is large relative to the range of its input or
            of the output gets more, so that the sum keeps this precision. Terms below it are
            dropped.

        Returns
        -------
        formula : sympy.Expr
            In powers of `u - around`. If those would cancel beyond double precision, it is
            expanded about the middle of `input_range`.
        """
        from sklearn_dynx.signals.volterra.formula import build_formula

        return build_formula(self, self._find_output(output), max_terms, digits)

    def signature(self) -> pd.Series:
        """Return each term's mean absolute partial derivative times its standard deviation."""
        return pd.Series(self.term_sizes, self.feature_names)

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each output and term: h1, and the higher kernels' diagonals."""
        polynomial, n_outputs = self.to_polynomial(), len(self.output_names)
        diagonals = map(polynomial.compute_diagonal, range(1, self.order + 1))
        labels: dict[str, Any] = {
            "term": self.feature_names,
            "input": np.array(self.terms.input_names, dtype=object)[self.terms.inputs],
            "lag": self.terms.lags,
        }
        return pd.DataFrame(
            {"output": np.repeat(self.output_names, len(self.terms))}
            | {name: np.tile(values, n_outputs) for name, values in labels.items()}
            | {f"h{n}": diagonal.T.ravel() for n, diagonal in enumerate(diagonals, start=1)}
        )

    def summary(self) -> str:
        """Describe the series, its fidelity and the input range on which that was measured."""
        inputs = self.terms.input_names
        ranges = [f"{name} in [{a:.4g}, {b:.4g}]" for name, (a, b) in self.input_range.items()]
        shares = [f"order {n} {format_percent(s)}" for n, s in enumerate(self.order_shares, 1)]
        memory = f", with lags up to {self.terms.memory}" if self.terms.memory else ""
        sentences = [
            f"A Volterra series of order {self.order} ({self.method}) for "
            f"{format_list(self.output_names)} from {format_list(inputs)}{memory}.",
            f"Its fidelity to the model is R² = {format_score(self.fidelity)}, an error of "
            f"{format_percent(self.relative_error)} of the output's deviation, on "
            f"{format_count(self.n_rows, 'row')} that it was not fitted to.",
            f"That holds for inputs like those seen: {format_list(ranges)}.",
            f"Shares of the output's variance: {', '.join(shares)}.",
        ]
        h1 = self.to_polynomial().linear[:, 0]
        widths = np.ptp(list(self.input_range.values()), axis=1)
        top_term = int(np.argmax(np.abs(h1) * widths[self.terms.inputs]))
        top_input = self.terms.inputs[top_term]
        gain = h1[self.terms.inputs == top_input].sum()
        sentences.append(
            f"The strongest linear effect on {self.output_names[0]} is that of "
            f"{self.feature_names[top_term]}; the steady gain from {inputs[top_input]} "
            f"is {gain:.4g}."
        )
        point = self.format_expansion_point()
        sentences.append(f"The kernels, shares and gain are those of the expansion about {point}.")
        if self.fidelity < 0.9:
            hint = 'method="fitted"' if self.method == "taylor" else "a higher order or more lags"
            sentences.append(f"The series misses much of the model; try {hint}.")
        return " ".join(sentences)

    def plot(self, ax: Axes | None = None, kind: str = "all", output: int | str = 0) -> Axes:
        """Draw the kernels and the response, expanded about `around`.

        Parameters
        ----------
        ax : Axes, default=None
            The axes to draw on; by default those of a new figure.
        kind : {"all", "h1", "h2", "diagonal", "response", "frequency"}, default="all"
            "diagonal" is `h2[j, j]`. "response" compares the model's output with the series
            truncated at each order. "frequency" is the magnitude of H1. "all" draws the first
            four on a new figure, or the response alone on a given `ax`.
        output : int or str, default=0
            The output, by position or name.

        Returns
        -------
        ax : Axes
        """
        return plot_series(self, ax, kind, self._find_output(output))

    def to_polynomial(self, around: Any = None) -> FactoredPolynomial:
        """Return the factored polynomial in powers of `u - around`; by default `self.around`."""
        names = self.terms.input_names
        point = self.around if around is None else read_operating_point(around, names)
        return self.polynomial.shift_center(point[self.terms.inputs])

    def format_expansion_point(self) -> str:
        """Return `around` as text, with the name of each input."""
        pairs = zip(self.terms.input_names, self.around, strict=True)
        return format_list([f"{name} = {value:.4g}" for name, value in pairs])

    def _check_order(self, n: int) -> None:
        if not isinstance(n, int | np.integer) or not 0 <= n <= self.order:
            raise ValueError(f"This series has orders 0 to {self.order}, got {n!r}.")

    def _find_output(self, key: int | str) -> int:
        return find_index(key, self.output_names, "output")

    def _get_input_mask(self, key: int | str) -> Array:
        return self.terms.inputs == find_index(key, self.terms.input_names, "input")
