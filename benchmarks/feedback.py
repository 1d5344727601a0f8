"""The models with feedback, in free run."""

import os
import tempfile
from functools import partial

import numpy as np

import sklearn_dynx as dynx
from benchmarks.data import load_signal_set
from benchmarks.measure import (
    DOCS,
    compute_rmse,
    format_duration,
    measure_time,
    register_table,
    run_in_subprocess,
    run_isolated,
)
from benchmarks.peers import FastCan, RigidBody

SMALL_DATASETS = ["Cascaded Tanks", "Robot arm", "Hair dryer", "Steam generator"]
DEFAULT_MODELS = ["StateSpaceRegressor()", "NARXRegressor()", "ReducedNARXRegressor()"]


def _make_model(name, seed=0):
    return eval(name, {key: getattr(dynx, key) for key in dynx.__all__}).set_params(
        random_state=seed
    )


def _compute_errors(simulations, data):
    k = data.n_init
    pairs = zip(simulations, data.tests, strict=True)
    return np.array([np.mean(data.factor * compute_rmse(run[k:], y[k:])) for run, (_, y) in pairs])


def _compute_test_errors(model, data):
    return _compute_errors([model.predict(u, y_init=y[: data.n_init]) for u, y in data.tests], data)


def _measure_trade_off(model, data):
    """Return the test errors, the weight count, and the seconds to fit and to simulate."""
    _, fit_time = measure_time(partial(model.fit, data.u, data.y))
    u, y = data.tests[0]
    _, simulation_time = measure_time(partial(model.predict, u, y[: data.n_init]), 2)
    return _compute_test_errors(model, data), model.n_parameters_, fit_time, simulation_time


def _measure_sysidentpy(data):
    simulations, *costs = run_isolated("sysidentpy_narx", data.u, data.y, data.tests, data.n_init)
    return _compute_errors(simulations, data), *costs


def _format_errors(errors):
    return " / ".join(f"{error:.3g}" for error in errors)


def _compare_seeds(data_directory, models_by_dataset):
    yield "Set", "Model", "Median of 5 seeds", "Worst seed", "Weights"
    for name, models in models_by_dataset.items():
        data = load_signal_set(data_directory, name)
        for model in models:
            fits = [_make_model(model, seed).fit(data.u, data.y) for seed in range(5)]
            errors = [_compute_test_errors(fit, data) for fit in fits]
            median, worst = (
                _format_errors(np.median(errors, axis=0)),
                _format_errors(np.max(errors, axis=0)),
            )
            weights = max(fit.n_parameters_ for fit in fits)
            yield f"{name}, {data.unit}", f"`{model}`", median, worst, weights


@register_table
def feedback_small(data_directory):
    return _compare_seeds(
        data_directory,
        {name: [*DEFAULT_MODELS, "NARXRegressor(n_hidden=0)"] for name in SMALL_DATASETS},
    )


@register_table
def feedback_large(data_directory):
    sizes = {"Wiener-Hammerstein": 6, "Silverbox": 2}
    models_by_dataset = {
        name: [f"StateSpaceRegressor(n_states={n})", *DEFAULT_MODELS] for name, n in sizes.items()
    }
    return _compare_seeds(data_directory, models_by_dataset)


@register_table
def feedback_emps(data_directory):
    yield from _compare_seeds(
        data_directory, {"EMPS": [*DEFAULT_MODELS, "NARXRegressor(n_hidden=0)"]}
    )
    data = load_signal_set(data_directory, "EMPS")
    for name, record in {"training": (data.u, data.y), "test": data.tests[0]}.items():
        body = RigidBody().fit(*record)
        label = f"Rigid body, fitted to the {name} record: friction {body.parameters[1]:.0f} N s/m"
        yield "EMPS, mm", label, _format_errors(_compute_test_errors(body, data)), "", 4


@register_table
def trade_off(data_directory):
    import matplotlib.pyplot as plt
    from matplotlib.ticker import LogLocator

    yield "Set", "Model", "Error, mV", "Weights", "Fit", "Simulation, µs a step"
    _, axes = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
    for ax, (name, n_states) in zip(
        axes, [("Wiener-Hammerstein", 6), ("Silverbox", 2)], strict=True
    ):
        data = load_signal_set(data_directory, name)
        dynx_labels = [f"StateSpaceRegressor(n_states={n_states})", *DEFAULT_MODELS[1:]]
        models = {label: _make_model(label) for label in dynx_labels}
        models["fastcan"] = FastCan()
        results = {label: _measure_trade_off(model, data) for label, model in models.items()}
        results["SysIdentPy"] = _measure_sysidentpy(data)
        for label, (errors, size, time, simulation_time) in results.items():
            step = 1e6 * simulation_time / len(data.tests[0][0])
            yield name, f"`{label}`", _format_errors(errors), size, format_duration(time), step
            position = time, errors[0]
            ax.scatter(
                *position, s=20 + 2 * size, alpha=0.7, color="C0" if label in dynx_labels else "C1"
            )
            text = f"{label.split('Regressor')[0]}\n{size} weights"
            x_offset, align = (-18, "right") if label.startswith("NARX") else (18, "left")
            ax.annotate(
                text, position, (x_offset, -8), textcoords="offset points", ha=align, size=8
            )
        ax.set(xscale="log", yscale="log", title=name, xlabel="training time (s)")
        ax.set_ylabel("free-run RMSE (mV)")
        ax.margins(0.3)
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_locator(LogLocator(subs=(1, 2, 3, 5)))
            axis.set_major_formatter("{x:g}")
        ax.minorticks_off()
    plt.savefig(DOCS / "images" / "trade_off.png", dpi=90)


@register_table
def feedback_costs(data_directory):
    yield "Job", "Time"
    data = load_signal_set(data_directory, "Robot arm")
    _make_model("ReducedNARXRegressor(max_iter=8)").fit(data.u, data.y)
    for nn in (1, 50, 5000):
        model = _make_model(f"ReducedNARXRegressor(5, 5, {nn}, solver='sgd', n_init=1)")
        time = measure_time(partial(model.fit, data.u, data.y), 2)[1] / model.n_iter_
        yield f"An epoch of steepest descent on the robot arm, nn = {nn:,}", format_duration(time)
    code = (
        "import sklearn_dynx as d\nX, y = d.datasets.make_feedback_system(300, random_state=0)\n"
        "d.StateSpaceRegressor(1, 2, n_init=1, random_state=0).fit(X, y).predict(X)"
    )
    with tempfile.TemporaryDirectory() as cache:
        first, second = (
            run_in_subprocess(code, os.environ | {"NUMBA_CACHE_DIR": cache}) for _ in "12"
        )
    yield "Compiling, once on a new machine", format_duration(first[1] - second[1])
