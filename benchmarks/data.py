"""Load the public benchmark sets from the directory layout that docs/benchmarks.md gives."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.io import loadmat


class SignalSet(NamedTuple):
    u: np.ndarray
    y: np.ndarray
    tests: list[tuple[np.ndarray, np.ndarray]]
    n_init: int
    unit: str  # errors are multiplied by `factor` to be in this unit
    factor: np.ndarray | float


def load_signal_set(data_directory: Path, name: str) -> SignalSet:
    data_directory = Path(data_directory) / "signals"

    def read_record(file_name, u, y):
        content = loadmat(data_directory / file_name)
        return content[u].reshape(-1, 1).astype(float), content[y].ravel().astype(float)

    def slice_record(record, start, stop):
        return record[0][start:stop], record[1][start:stop]

    if name == "Wiener-Hammerstein":
        record = read_record("WienerHammerBenchMark.mat", "uBenchMark", "yBenchMark")
        return SignalSet(
            *slice_record(record, 5200, 105200),
            [slice_record(record, 105200, 184000)],
            50,
            "mV",
            1e3,
        )
    if name == "Silverbox":
        record = read_record("SNLS80mV.mat", "V1", "V2")
        tests = [
            slice_record(record, 105712, 127400),
            slice_record(record, 100, 40575),
            slice_record(record, 100, 32100),
        ]
        return SignalSet(*slice_record(record, 40650, 105712), tests, 50, "mV", 1e3)
    if name == "Cascaded Tanks":
        file_name = "dataBenchmark.mat"
        return SignalSet(
            *read_record(file_name, "uEst", "yEst"),
            [read_record(file_name, "uVal", "yVal")],
            50,
            "V",
            1.0,
        )
    if name == "EMPS":
        test = read_record("DATA_EMPS_PULSES.mat", "vir", "qm")
        return SignalSet(*read_record("DATA_EMPS.mat", "vir", "qm"), [test], 20, "mm", 1e3)
    file_name, inputs, outputs = {
        "Robot arm": ("robot_arm.dat", [0], 1),
        "Hair dryer": ("dryer.dat", [0], 1),
        "Steam generator": ("steamgen.dat", [1, 2, 3, 4], [5, 6, 7, 8]),
    }[name]
    table = np.loadtxt(data_directory / file_name)
    record, half = (table[:, inputs], table[:, outputs]), len(table) // 2
    test = slice_record(record, half, None)
    return SignalSet(
        *slice_record(record, 0, half), [test], 20, "RMSE/std", 1 / test[1][20:].std(axis=0)
    )
