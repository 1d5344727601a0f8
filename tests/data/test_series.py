"""A forecaster's series are read by their dates and names."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator

from sklearn_dynx import ModelView, TimeMachineForecaster
from sklearn_dynx.data.series import read_training_series

STEPS = np.arange(147)
WEEK = np.array([0, 5, 10, 20, 40, -30, -45])
VALUES = np.outer(100 + 0.5 * STEPS + WEEK[STEPS % 7], [1, 2, 3])
SHOPS = pd.DataFrame(VALUES, pd.date_range("2023-01-02", periods=147), ["north", "south", "east"])
HISTORY, FUTURE = SHOPS.iloc[:140], SHOPS.iloc[140:]
DAYS = pd.date_range("2023-03-01", periods=60)
TIMES = {
    "days": DAYS,
    "days across daylight saving": DAYS.tz_localize("Europe/Oslo"),
    "hours across daylight saving": pd.date_range(
        "2023-10-28", periods=60, freq="h", tz="Europe/Oslo"
    ),
    "business days": pd.bdate_range("2023-03-01", periods=60),
    "opening hours": pd.date_range("2023-03-01 09:00", periods=60, freq="bh"),
    "month ends": pd.date_range("2020-01-31", periods=60, freq="ME"),
    "quarters": pd.period_range("2000Q1", periods=60, freq="Q"),
    "durations": pd.to_timedelta(np.arange(60), "min"),
    "arrow": DAYS.astype("timestamp[s][pyarrow]"),
    "text": DAYS.strftime("%d/%m/%Y"),
    "dates": pd.Index(DAYS.date),
    "(year, month)": pd.MultiIndex.from_product([range(2015, 2020), range(1, 13)]),
    "yyyymmdd": pd.Index(DAYS.strftime("%Y%m%d").astype(int), name="date"),
    "years": pd.Index(range(1950, 2010), name="year"),
}


def fit_reader(X):
    estimator = BaseEstimator()
    return read_training_series(estimator, X), estimator.layout_


@pytest.fixture(scope="module")
def model():
    return TimeMachineForecaster(7, max_iter=1, random_state=0).fit(HISTORY)


@pytest.mark.parametrize("name", TIMES)
def test_read_series_sorts_times_and_marks_absent_ones(name):
    complete = pd.Series(np.arange(60.0), TIMES[name])
    expected = np.where(np.isin(np.arange(60), [20, 56, 57]), np.nan, complete)[None]
    series = complete[np.isfinite(expected[0])].sample(frac=1, random_state=0)
    layout = fit_reader([complete])[1]
    for X in ([series], series.to_frame("sales"), series.to_frame("sales").T):
        assert_array_equal(fit_reader(X)[0], expected)
        assert_array_equal(layout.read_history(X), expected)


def test_read_series_does_not_mistake_random_gaps_for_closed_hours():
    series = pd.Series(1.0, pd.date_range("2023-03-01", periods=4 * 1440, freq="min"))
    gapped = series.sample(frac=0.7, random_state=0)
    assert_array_equal(fit_reader(gapped)[0][0], gapped.sort_index().asfreq("min"))


def test_predict_forecasts_each_shop_in_any_container(model):
    gapped = HISTORY.drop(HISTORY.index[[-4, -3]])[::-1]
    expected = model.predict(gapped.sort_index().asfreq("D").to_numpy().T)
    assert np.abs(expected / FUTURE.to_numpy().T - 1).max() < 0.03
    table = gapped.iloc[:, ::-1].reset_index(names="date")
    for X in [
        *(gapped, gapped.T, table, table.astype({"date": str}), pa.table(table)),
        pl.from_pandas(table).with_columns(pl.col("date").cast(pl.Date)),
        *([gapped[shop] for shop in gapped], [table[["date", shop]] for shop in gapped]),
        *(gapped.set_axis([202301, 202302, 202303], axis=1), gapped.T.stack().swaplevel()),
        *(gapped.T.stack(), gapped.T.stack().to_frame()),
    ]:
        assert_allclose(model.predict(X), expected)
    assert_allclose(model.predict(gapped.south), expected[1:2])
    assert_allclose(model.predict(gapped[["east", "north"]]), expected[[2, 0]])


def test_read_series_takes_numeric_time_column():
    table = pl.DataFrame({"sales": [3.0, 1.0, 2.0], "year": [2003, 2000, 2001]})
    assert_array_equal(fit_reader(table)[0], [[1, 2, np.nan, 3]])


def test_predict_uses_calendar_seen_in_fit(model):
    weekdays = HISTORY[HISTORY.index.day_of_week < 5]
    assert_allclose(model.predict(weekdays), model.predict(weekdays.asfreq("D").to_numpy().T))
    with pytest.raises(ValueError, match="time 2023-01-07.*skip that weekday"):
        fit_reader(weekdays)[1].read_history(HISTORY)
    for frequency in ("h", "2D", "W", "MS"):
        with pytest.raises(ValueError, match="fitted at a step of 1 days"):
            model.predict(HISTORY.set_axis(pd.date_range("2023", periods=140, freq=frequency)))


def test_predict_rejects_repeated_and_distant_times(model):
    with pytest.raises(ValueError, match="repeats the time 2023-01-02"):
        model.predict(pd.concat([HISTORY, HISTORY]))
    with pytest.raises(ValueError, match="gap of .* from 1023-01-02"):
        model.predict(HISTORY.rename({HISTORY.index[0]: pd.Timestamp("1023-01-02")}))


def test_score_aligns_future_by_date_and_name(model):
    future = FUTURE + np.random.default_rng(0).normal(size=(7, 3)) * [5, 20, 90]
    future.iloc[0] = np.nan
    errors = np.nanmean((model.predict(HISTORY) - future.to_numpy().T) ** 2, axis=1)
    expected = 1 - np.median(errors / HISTORY.var(ddof=0))
    for y in (future, future.dropna().iloc[::-1, ::-1], future.T.iloc[::-1]):
        assert model.score(HISTORY.iloc[:, ::-1], y) == pytest.approx(expected)
        assert model.score(HISTORY.T, y) == pytest.approx(expected)
    with pytest.raises(ValueError, match="7 time steps after 2023-05-21"):
        model.score(HISTORY, future.shift(1, freq="D"))
    with pytest.raises(ValueError, match="only X has.*east"):
        model.score(HISTORY, future.rename(columns={"east": "west"}))


def test_model_view_reads_dated_frame_and_list(model):
    for X in (HISTORY[::-1], HISTORY.T.iloc[:, ::-1], [VALUES[:70, 0], VALUES[:, 1]]):
        view = ModelView(model, X)
        assert_allclose(view(view.codec.encode(X)), model.predict(X))
