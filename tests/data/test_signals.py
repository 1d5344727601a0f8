"""Records, gaps, warm-up and lags."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pandas.tseries.holiday import USFederalHolidayCalendar
from pandas.tseries.offsets import CustomBusinessDay
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, TimeSeriesSplit, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from systems import delay_signal, make_quadratic_system

from sklearn_dynx import LagEmbedding, TDNNRegressor


def find_record_starts(X, **params):
    return np.flatnonzero(LagEmbedding(1, **params).sample_weight(X) == 0).tolist()


def make_frame(index):
    return pd.DataFrame({"u": np.arange(len(index), dtype=float)}, index=index)


@given(
    lengths=st.lists(st.integers(1, 9), min_size=1, max_size=4),
    lags=st.lists(st.sets(st.integers(0, 5), min_size=1), min_size=2, max_size=2),
)
def test_windows_equal_shifts_within_each_record(lengths, lags):
    labels = np.repeat(np.arange(len(lengths)), lengths)
    X = np.column_stack([np.random.default_rng(0).normal(size=(len(labels), 2)), labels])
    embedding = LagEmbedding({0: list(lags[0]), 1: list(lags[1])}, record_column=-1)
    embedding.fit(np.zeros((9, 3)))
    expected = [
        np.concatenate([delay_signal(X[labels == r, j], lag) for r in range(len(lengths))])
        for j in range(2)
        for lag in sorted(lags[j])
    ]
    assert_array_equal(embedding.transform(X), np.transpose(expected))


def test_names_and_frame_output():
    X = pd.DataFrame({"run": list("aaabbb"), "u": range(6), "v": range(6)}, index=range(10, 16))
    embedding = LagEmbedding({"u": 1, "v": [2]}, "run").set_output(transform="pandas")
    table = embedding.fit_transform(X)
    assert list(table.columns) == ["u[t]", "u[t-1]", "v[t-2]"]
    assert table.index.equals(X.index)
    assert table["u[t-1]"].tolist() == [0, 0, 1, 3, 3, 4]
    assert_array_equal(clone(embedding).fit_transform(pl.from_pandas(X)), table)


JITTER = np.random.default_rng(0).uniform(-1, 1, 400)
HOURS = pd.date_range("2020-03-20", periods=400, freq="h")
DAYS = pd.date_range("2020-01-01", periods=400)
REGULAR = {
    "range": pd.RangeIndex(400),
    "every tenth": pd.RangeIndex(0, 4000, 10),
    "float": pd.Index(np.arange(400) * 0.05),
    "jittered": pd.Index(np.arange(400) + 0.15 * JITTER),
    "jittered stamps": pd.to_datetime(1e9 + np.arange(400) + 0.1 * JITTER, unit="s"),
    "months": pd.date_range("1990-01-01", periods=400, freq="MS"),
    "periods": pd.period_range("1990-01", periods=400, freq="M"),
    "daylight saving": pd.date_range("2020-01-01", periods=400, freq="D", tz="Europe/Paris"),
    "durations": pd.to_timedelta(np.arange(400), unit="ms"),
    "text dates": HOURS.astype(str),
    "day-first text": DAYS.strftime("%d.%m.%Y"),
    "month-first text": DAYS.strftime("%m/%d/%Y"),
    "text months": pd.date_range("1990", periods=400, freq="MS").strftime("%b %Y"),
    "text clock times": pd.date_range("1990", periods=400, freq="min").strftime("%H:%M"),
    "counted years": pd.MultiIndex.from_product([range(40), range(1, 13)], names=["year", "month"])[
        :400
    ],
    "text numbers": pd.Index(np.arange(400) / 4).astype(str),
    "text durations": pd.to_timedelta(np.arange(400), unit="s").astype(str),
    "Arrow timestamps": HOURS.astype("timestamp[us][pyarrow]"),
    "Arrow durations": (HOURS - HOURS[0]).astype("duration[us][pyarrow]"),
    "date objects": pd.Index(DAYS.date),
    "month ends": pd.date_range("1990-01-31", periods=400, freq="ME"),
    "quarters": pd.date_range("1900-01-01", periods=400, freq="QS"),
    "weeks": pd.date_range("2020-01-01", periods=400, freq="W"),
    "hours across daylight saving": HOURS.tz_localize("UTC").tz_convert("Europe/Paris"),
    "epoch nanoseconds": pd.Index(1_700_000_000_000_000_000 + 100 * np.arange(400), name="t"),
    "year and month": pd.MultiIndex.from_product([range(1980, 2020), range(1, 13)])[:400],
    "date and hour": pd.MultiIndex.from_product([DAYS, range(24)], names=["date", "hour"])[:400],
}


@pytest.mark.parametrize("index", REGULAR.values(), ids=REGULAR)
def test_missing_row_starts_record(index):
    assert find_record_starts(make_frame(index)) == [0]
    assert find_record_starts(make_frame(pd.Index(list(index)).set_names(index.names))) == [0]
    assert find_record_starts(make_frame(index.delete([101, 250]))) == [0, 101, 249]


def test_jitter_starts_no_record():
    assert find_record_starts(make_frame(np.arange(400) + 0.24 * JITTER)) == [0]
    assert find_record_starts(make_frame([0, 1, 2, 3.9, 4, 5, 6, 7])) == [0]


def test_concat_multiindex_and_labels_start_records():
    runs = [make_frame(range(30)), make_frame(range(20))]
    assert find_record_starts(pd.concat(runs)) == [0, 30]
    assert find_record_starts(pd.concat(runs, keys=["a", "b"])) == [0, 30]
    assert find_record_starts(
        pd.concat(runs).assign(run=[7] * 10 + [8] * 40), record_column="run"
    ) == [
        0,
        10,
        30,
    ]
    assert find_record_starts(make_frame([f"row {n}" for n in range(20, 0, -1)])) == [0]


@pytest.mark.parametrize("model", [LagEmbedding(10), TDNNRegressor(10), TDNNRegressor()], ids=str)
def test_shuffled_rows_are_refused(model):
    X, y = make_quadratic_system(500)
    thinned = next(KFold(shuffle=True, random_state=0).split(X))[0]
    for rows in [
        train_test_split(np.arange(500), random_state=0)[0],
        thinned,
        np.arange(500)[::-1],
    ]:
        with pytest.raises(ValueError, match="shuffling.*TimeSeriesSplit"):
            model.fit(X.iloc[rows], y[rows])


def test_order_is_required_only_with_lags():
    X, _ = make_quadratic_system(200)
    with pytest.raises(ValueError, match="one record after another"):
        LagEmbedding(2, "run").fit(X.assign(run=[0, 1] * 100))
    shuffled = X.sample(frac=1, random_state=0)
    assert_array_equal(LagEmbedding(0).fit_transform(shuffled), shuffled)


@pytest.mark.parametrize("cv", [KFold(4), TimeSeriesSplit(3)], ids=type)
def test_cross_validation_keeps_lag_model_exact(cv):
    X, _ = make_quadratic_system(400)
    model = TDNNRegressor(3, (), alpha=0.0)
    assert_allclose(cross_val_score(model, X, delay_signal(X.a, 3), cv=cv), 1, atol=1e-8)


def test_sample_weight_excludes_warm_up():
    X, _ = make_quadratic_system(100)
    y = np.roll(X.a, 2)
    X, y = X.drop(50), np.delete(y, 50)
    model = make_pipeline(LagEmbedding(2), LinearRegression())
    model.fit(X, y, linearregression__sample_weight=model[0].sample_weight(X))
    assert_allclose(model[1].coef_, [0, 0, 1, 0, 0, 0], atol=1e-12)


@pytest.mark.parametrize("model", [LagEmbedding(5, "run"), TDNNRegressor(5, record_column="run")])
def test_short_records_are_named(model):
    X, y = make_quadratic_system(103)
    with pytest.warns(UserWarning, match="'stub' at index 100"):
        model.fit(X.assign(run=["long"] * 100 + ["stub"] * 3), y)
    with pytest.raises(ValueError, match="shorter than the memory.*fewer lags"):
        model.fit(X.assign(run=0)[:5], y[:5])


@pytest.mark.parametrize(
    ("change", "params", "message"),
    [
        (lambda X: X.mask(X.index.to_series() == 4, axis=0), {}, "NaN, first in row 4.*dropna"),
        (lambda X: X.assign(run="x"), {}, "name it in record_column"),
        (lambda X: X.assign(t=pd.Timestamp(0)), {}, "'t' of X holds times"),
        (lambda X: X.assign(run=np.nan), {"record_column": "run"}, "no label in row 0"),
        (lambda X: X, {"record_column": "run"}, "not a column"),
        (lambda X: X, {"record_column": 2}, "out of range"),
        (lambda X: X[["a"]], {"record_column": "a"}, "at least one input"),
        (lambda X: X, {"lags": {"a": 1}}, r"no entry for \['b'\]"),
        (lambda X: X, {"lags": {"c": 1}}, r"names \['c'\]"),
        (lambda X: X, {"lags": -1}, "negative"),
        (lambda X: X, {"lags": [0.5]}, "integers"),
        (lambda X: X, {"lags": []}, "no lag at all"),
        (lambda X: X, {"lags": 10**9}, "limit of 100,000"),
        (lambda X: X, {"lags": range(10**9)}, "limit of 100,000"),
    ],
)
def test_errors_name_the_cause(change, params, message):
    X, y = make_quadratic_system(50)
    for model in (LagEmbedding(**params), TDNNRegressor(**params)):
        with pytest.raises(ValueError, match=message):
            model.fit(change(X), y)


def test_transform_refuses_oversized_table():
    with pytest.raises(ValueError, match="GiB"):
        LagEmbedding(20_000).fit_transform(np.zeros((100_000, 1)))


@pytest.mark.parametrize("name", [n for n in REGULAR if n not in ("range", "every tenth")])
def test_shuffled_time_labels_give_same_windows(name):
    X, order = make_frame(REGULAR[name]), np.random.default_rng(0).permutation(400)
    expected = np.column_stack([X.u, delay_signal(X.u, 1)])
    for rows in (order, np.arange(400)[::-1]):
        assert_array_equal(LagEmbedding(1).fit_transform(X.iloc[rows]), expected[rows])


def test_trading_days_are_one_record_unless_a_week_is_missing():
    days = pd.date_range(
        "2020-01-02", periods=400, freq=CustomBusinessDay(calendar=USFederalHolidayCalendar())
    )
    assert find_record_starts(make_frame(pd.Index(list(days)))) == [0]
    assert find_record_starts(make_frame(days.delete(range(70, 76)))) == [0, 70]
    thinned = days[np.random.default_rng(0).random(400) < 0.75]
    with pytest.raises(ValueError, match="shuffling"):
        LagEmbedding(10).fit(make_frame(thinned))


def test_concatenated_runs_with_offset_clocks_are_not_interleaved():
    runs = [make_frame(np.arange(50) + offset) for offset in (0.0, 0.5)]
    assert find_record_starts(pd.concat(runs)) == [0, 50]


def test_interleaved_records_with_times_are_sorted():
    index = pd.MultiIndex.from_product([HOURS[:4], ["a", "b"]])
    assert LagEmbedding([1]).fit_transform(make_frame(index)).ravel().tolist() == [
        0,
        1,
        0,
        1,
        2,
        3,
        4,
        5,
    ]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([f"{day:02}/03/2024" for day in range(1, 13)], "day or the month first"),
        ([f"{day:02}/03/24" for day in range(1, 13)], "day or the month first"),
        (["2024-01-01", "2024-01-02", "total"], "'total' is not one"),
    ],
)
def test_ambiguous_text_dates_are_refused(labels, message):
    with pytest.raises(ValueError, match=message):
        LagEmbedding(1).fit(make_frame(labels))


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X,
        lambda X: X.astype({"time": str}),
        lambda X: X.sample(frac=1, random_state=0),
        lambda X: pl.from_pandas(X.assign(time=X.time.dt.tz_localize("UTC"))),
        lambda X: pa.Table.from_pandas(X, preserve_index=False),
    ],
)
def test_time_column_is_time_axis_and_no_input(convert):
    X = convert(pd.DataFrame({"time": HOURS.delete(50), "u": np.arange(399.0)}))
    embedding = LagEmbedding({1: 1}).fit(X)
    windows = embedding.transform(X)
    assert embedding.get_feature_names_out().tolist() == ["u[t]", "u[t-1]"]
    assert sorted(windows[windows[:, 0] == windows[:, 1], 0]) == [0, 50]


@pytest.mark.parametrize("index", [HOURS, HOURS.astype(str), pd.Index(np.arange(400) / 8)])
def test_another_sampling_step_is_refused(index):
    X = make_frame(index)
    embedding = LagEmbedding(2).fit(X)
    with pytest.raises(ValueError, match="sampling step"):
        embedding.transform(X[::5])
    assert embedding.transform(X.iloc[[0, 7]]).tolist() == [[0, 0, 0], [7, 7, 7]]
    assert_array_equal(embedding.transform(X.reset_index(drop=True)), embedding.transform(X))


@pytest.mark.parametrize(
    "mark_missing",
    [
        lambda values: np.ma.masked_equal(values, 4),
        lambda values: np.where(values == 4, None, values),
        lambda values: np.where(values == 4, pd.NA, values).tolist(),
        lambda values: pd.DataFrame(values).astype("Int64").replace(4, pd.NA),
        lambda values: pl.DataFrame({"u": [None if v == 4 else v for v in values[:, 0].tolist()]}),
        lambda values: pa.table({"u": pa.array(values[:, 0], mask=values[:, 0] == 4)}),
    ],
)
def test_every_missing_marker_is_nan(mark_missing):
    values = np.arange(20)[:, None]
    with pytest.raises(ValueError, match="X contains NaN, first in row 4"):
        TDNNRegressor(1).fit(mark_missing(values), values)
    with pytest.raises(ValueError, match="y contains NaN, first in row 4"):
        TDNNRegressor(1).fit(values, mark_missing(values))
