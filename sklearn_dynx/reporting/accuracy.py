"""The accuracy section of the report."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from sklearn.base import is_regressor
from sklearn.metrics import r2_score

from sklearn_dynx.adapters.lookup import get_data_kind, get_predictor, is_classifier_model
from sklearn_dynx.base.explanation import Explanation
from sklearn_dynx.base.formatting import format_count, format_percent, format_score
from sklearn_dynx.base.plotting import escape_label, get_color, get_or_create_axes, set_tick_labels
from sklearn_dynx.data.fingerprint import was_trained_on
from sklearn_dynx.data.targets import align_target, check_labels_present
from sklearn_dynx.data.values import get_output_names, read_outputs
from sklearn_dynx.inspection.inputs import count_samples
from sklearn_dynx.signals.displays import SimulationDisplay
from sklearn_dynx.signals.scoring import run_simulation

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_PLOTTED_ROWS = 1_000


@dataclass(repr=False, eq=False)
class Accuracy(Explanation):
    """A description of a model's accuracy, and the table from which it is plotted."""

    description: str
    plot_kind: Literal["simulation", "scatter", "confusion", "histogram"]
    table: pd.DataFrame

    def summary(self) -> str:
        """Return the description."""
        return self.description

    def to_frame(self) -> pd.DataFrame:
        """Return the plotted values."""
        return self.table

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the table as `plot_kind` specifies."""
        table, name = self.table, self.table.columns[0]
        ax = get_or_create_axes(ax, (9, 4.2) if self.plot_kind == "simulation" else (5.5, 4))
        y_true, y_pred = table.to_numpy()[:, :1], table.to_numpy()[:, -1:]
        if self.plot_kind == "simulation":
            SimulationDisplay(y_true, y_pred, np.arange(len(table)), [name]).plot(ax)
        elif self.plot_kind == "scatter":
            ax.scatter(y_true, y_pred, 10, get_color(0), alpha=0.6)
            ax.axline((table.iloc[0, 0],) * 2, slope=1, color="0.6")
            ax.set(xlabel=escape_label(name), ylabel="predicted")
        elif self.plot_kind == "confusion":
            ax.figure.colorbar(ax.imshow(table, cmap="Blues", vmin=0), ax=ax, label="count")
            set_tick_labels(ax.xaxis, list(table.columns))
            set_tick_labels(ax.yaxis, list(table.index))
            ax.set(xlabel="predicted class", ylabel="true class")
        else:
            is_float = pd.api.types.is_float_dtype(table[name])
            values = table[name] if is_float else table[name].map(escape_label)
            ax.hist(values, 30, color=get_color(0))
            ax.set(xlabel=name, ylabel="count")
        return ax


def measure_accuracy(model: Any, X: Any, y: Any) -> Accuracy:
    """Evaluate `model` with the metric that suits its task."""
    is_supervised = not hasattr(model, "__sklearn_tags__") or is_regressor(model)
    is_supervised |= is_classifier_model(model)
    y = align_target(model, y, None)
    if get_data_kind(model) == "sequences":
        accuracy = _measure_perplexity(model, X)
    elif y is None or not is_supervised:
        text = "The accuracy is unknown, because y was not passed."
        text = text if is_supervised else f"The model's `score` is {model.score(X, y):.3g}."
        predictions = pd.DataFrame({"prediction": np.ravel(get_predictor(model).predict(X))})
        accuracy = Accuracy(text, "histogram", predictions)
    elif is_classifier_model(model):
        check_labels_present(y)
        y_true, y_pred = np.ravel(y), np.ravel(get_predictor(model).predict(X))
        percentage = format_percent(np.mean(y_true == y_pred))
        text = f"On {format_count(len(y_true), 'label')}, the accuracy is {percentage}."
        accuracy = Accuracy(text, "confusion", pd.crosstab(y_true, y_pred))
    else:
        accuracy = _measure_regression_error(model, X, y)
    if was_trained_on(model, X):
        accuracy.description += " X is the training data, so this estimate is optimistic."
    return accuracy


def _measure_perplexity(model: Any, X: Any) -> Accuracy:
    # The end of a sequence counts as a symbol.
    log_probabilities = model.score_samples(X) / (np.array([len(sequence) for sequence in X]) + 1)
    perplexity = np.exp(-model.score(X))
    text = f"On {format_count(len(X), 'sequence')}, the perplexity per symbol is {perplexity:.3g}."
    table = pd.DataFrame({"log-probability per symbol of a sequence": log_probabilities})
    return Accuracy(text, "histogram", table)


def _measure_regression_error(model: Any, X: Any, y: Any) -> Accuracy:
    is_signal_model = get_data_kind(model) == "signals"
    if is_signal_model:
        simulated, measured, rows, _ = run_simulation(model, X, y)
        y_true, y_pred = measured[rows], simulated[rows]
    else:
        y_true = read_outputs(y, count_samples(model, X))
        y_pred = np.reshape(get_predictor(model).predict(X), y_true.shape)
    name = get_output_names(y, y_true.shape[1])[0]
    r2, rmse = (
        format_score(r2_score(y_true, y_pred)),
        np.sqrt(np.mean((y_true - y_pred)[:, 0] ** 2)),
    )
    text = f"On {format_count(len(y_true), 'row')}, R² is {r2}; the RMSE of {name} is {rmse:.3g}."
    table = pd.DataFrame(np.column_stack([y_true[:, 0], y_pred[:, 0]]), columns=[name, "predicted"])
    return Accuracy(text, "simulation" if is_signal_model else "scatter", table[:MAX_PLOTTED_ROWS])
