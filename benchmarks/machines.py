"""Parametric machines: classes, targets, forecasts, sensitivity and reliability."""

import fileinput
from functools import partial

import numpy as np
import torch
from sklearn.cross_decomposition import PLSRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold
from torch.nn import functional

import sklearn_dynx as dynx
from benchmarks.measure import (
    compute_rmse,
    format_duration,
    measure_time,
    register_table,
    run_isolated,
)
from benchmarks.peer_networks import ForecastCNN, make_inception_trainer
from sklearn_dynx.training.machines.network import Machine

PUBLISHED_ACCURACY = {
    "ECG200": 0.920,
    "GunPoint": 1.0,
    "ItalyPowerDemand": 0.967,
    "TwoLeadECG": 0.998,
    "ArrowHead": 0.863,
    "CBF": 0.996,
    "MoteStrain": 0.945,
    "SyntheticControl": 0.997,
}
WEEK = 672


def read_ucr_file(path):
    """Return the curves and the labels of a file with a label and a curve on each line."""
    with fileinput.FileInput(path, encoding="utf-8-sig") as lines:
        try:
            rows = np.loadtxt(lines, comments=None, quotechar='"', ndmin=2)
        except ValueError as error:
            raise ValueError(f"{path}, line {max(lines.lineno(), 1)}: {error}") from error
    if rows.shape[1] < 2:
        raise ValueError(f"{path}, line 1: expected a label and at least one value.")
    return rows[:, 1:], rows[:, 0]


def _load_ucr(data_directory, name):
    directory = data_directory / "curves" / "ucr"
    return tuple(read_ucr_file(directory / f"{name}_{split}.tsv") for split in ("TRAIN", "TEST"))


@register_table
def ucr(data_directory):
    yield "Set", "Time machine", "Worst seed", "Dense machine", "MultiRocket-Hydra, published"
    rows = []
    for name, published in PUBLISHED_ACCURACY.items():
        train, test = _load_ucr(data_directory, name)
        time_scores, dense_scores = (
            [model_class(random_state=seed).fit(*train).score(*test) for seed in range(5)]
            for model_class in (dynx.TimeMachineClassifier, dynx.DenseMachineClassifier)
        )
        rows.append([np.mean(time_scores), min(time_scores), np.mean(dense_scores), published])
        yield name, *(f"{value:.3f}" for value in rows[-1])
    yield "Mean", *(f"{value:.3f}" for value in np.mean(rows, axis=0))


@register_table
def tecator(data_directory):
    yield "Model", "Test RMSE, mean of 5 seeds", "Worst seed"
    data = np.load(data_directory / "curves" / "tecator.npz")
    X, y = data["X"], data["y"].ravel()
    folds = KFold(10, shuffle=True, random_state=0)
    models = {
        "Cross-validated PLS": [
            GridSearchCV(PLSRegression(), {"n_components": range(1, 31)}, cv=folds)
        ]
    }
    for model_class in (dynx.DenseMachineRegressor, dynx.TimeMachineRegressor):
        models[f"`{model_class.__name__}`"] = [model_class(random_state=seed) for seed in range(5)]
    for name, candidates in models.items():
        errors = [
            compute_rmse(model.fit(X[:172], y[:172]).predict(X[172:]), y[172:])
            for model in candidates
        ]
        yield name, np.mean(errors), max(errors)


def _run_naive_step(machine, x, time_block, layer_rows_only):
    """Run one convolution for each block and layer, with the layer's kernel rows or all rows."""
    kernel, offsets, max_lag = machine.build_kernel().flip(2), machine.offsets, machine.max_lag
    z = functional.pad(x.permute(2, 0, 1), (max_lag, 0, 0, machine.n_units))
    for start in range(0, x.shape[1], time_block):
        stop = start + time_block + max_lag
        for layer in range(1, len(machine.layer_sizes)):
            rows = slice(offsets[layer], offsets[layer + 1])
            y = functional.conv1d(z[:, :, start:stop], kernel[rows] if layer_rows_only else kernel)
            z = z.clone()
            z[:, rows, start + max_lag : stop] = machine.apply_activation(
                y if layer_rows_only else y[:, rows]
            )
    z.square().sum().backward()


@register_table
def machine_speed(data_directory):
    yield "Job", "Ours", "Beside", "Ratio"
    for name, sizes, n_taps, block, shape in [
        ("ECG shape", [1] + [16] * 6, 2, 16, (1, 96, 100)),
        ("forecast shape", [1, 8, 8, 8], 97, 96, (1, 6 * WEEK, 1)),
        ("forecast shape, 32 series", [1, 8, 8, 8], 97, 96, (1, WEEK, 32)),
    ]:
        machine = Machine(sizes, np.random.default_rng(0), n_taps, time_block=block).float()
        x = torch.randn(shape)
        our_time = measure_time(
            lambda: machine.apply_activation(machine(x)).square().sum().backward(), 10
        )[1]
        full_time, rows_time = (
            measure_time(partial(_run_naive_step, machine, x, block, flag), 3)[1]
            for flag in (False, True)
        )
        comparison = f"plain: {format_duration(full_time)}; "
        comparison += f"on the layer's rows alone: {format_duration(rows_time)}"
        yield (
            f"A training step, {name}",
            format_duration(our_time),
            comparison,
            f"{full_time / our_time:.1f}; {rows_time / our_time:.1f}",
        )
    for name in ("ECG200", "ArrowHead"):
        train, _ = _load_ucr(data_directory, name)
        our_time = measure_time(partial(dynx.TimeMachineClassifier(random_state=0).fit, *train))[1]
        peer_time = 1500 * measure_time(make_inception_trainer(*train), 3)[1]
        yield (
            f"`TimeMachineClassifier` fits {name}",
            format_duration(our_time),
            f"InceptionTime: {peer_time:.0f} s",
            peer_time / our_time,
        )


@register_table
def minirocket(data_directory):
    yield "Fitting", "`TimeMachineClassifier`", "MiniRocket and a ridge"
    for name in ("ECG200", "ArrowHead"):
        (X, y), _ = _load_ucr(data_directory, name)
        _, fit_time = measure_time(partial(dynx.TimeMachineClassifier(random_state=0).fit, X, y), 2)
        yield (
            name,
            format_duration(fit_time),
            format_duration(run_isolated("minirocket", X[:, None], y)),
        )


@register_table
def households(data_directory):
    yield "Trained on", "Model", "Median normalized MSE", "Households on which ours is better"
    load = np.load(data_directory / "curves" / "electricity_swiss.npz")["load"]
    load = load[load[:, :-WEEK].var(axis=1) > 0]
    past, future = load[:, :-WEEK], load[:, -WEEK:]

    def compute_errors(forecast):
        return np.mean((forecast - future) ** 2, axis=1) / past.var(axis=1)

    profile = np.tile(past[:, -3 * WEEK :].reshape(len(past), 21, 96).mean(axis=1), 7)
    for size, name in [(1, "One household"), (100, "100 households")]:
        results = {}
        for seed in range(5):
            train, test = np.split(np.random.default_rng(seed).permutation(len(load)), [size])
            model = dynx.TimeMachineForecaster(WEEK, random_state=seed).fit(past[train])
            forecasts = {
                "`TimeMachineForecaster`": model.predict(past),
                "Last week again": past[:, -WEEK:],
            }
            forecasts["Mean daily profile of three weeks"] = profile
            for label, count in [("layers", None), ("weight count", model.n_parameters_)] * (
                size == 1
            ):
                forecasts[f"CNN of the same {label}"] = (
                    ForecastCNN(count, seed).fit(past[train]).predict(past)
                )
            our_errors = compute_errors(forecasts["`TimeMachineForecaster`"])[test]
            for label, forecast in forecasts.items():
                peer_errors = compute_errors(forecast)[test]
                results.setdefault(label, []).append(
                    [np.median(peer_errors), np.mean(our_errors < peer_errors)]
                )
        for label, values in results.items():
            error, win_rate = np.mean(values, axis=0)
            yield name, label, f"{error:.3f}", f"{win_rate:.0%}" if win_rate else ""


@register_table
def reliability(data_directory):
    yield (
        "Set",
        "AUROC of the reliability",
        "AUROC of the confidence",
        "Deletion, ρ",
        "Deletion, weighted ρ",
    )
    for name in ("ECG200", "ArrowHead", "MoteStrain", "ItalyPowerDemand"):
        train, (X, y) = _load_ucr(data_directory, name)
        X, y, rows = X[:300], y[:300], []
        for seed in range(3):
            model = dynx.TimeMachineClassifier(random_state=seed).fit(*train)
            result = dynx.get_explainer("mapper").fit(model, *train).explain(X)
            rows.append(
                [
                    roc_auc_score(model.predict(X) == y, s)
                    for s in (result.reliability, result.confidence)
                ]
            )
        deletions = (
            dynx.SensitivityExplainer(weighted).fit(model, X).score(X) for weighted in (False, True)
        )
        yield name, *(f"{value:.3f}" for value in [*np.mean(rows, axis=0), *deletions])
