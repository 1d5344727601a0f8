"""The statistical constants of the search for a feedback model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SearchConstants:
    """Thresholds and sizes that affect which model is selected. Signals are standardized."""

    # Candidate orders grow geometrically: adjacent high orders differ by less than the noise.
    orders: tuple[int, ...] = (1, 2, 3, 4, 6, 8, 12)
    # Enough rows to estimate the initial state of a model of the highest order.
    warm_up_rows: int = 20
    # A shorter dead time is covered by ordinary lags or states; a longer one is costly to test.
    dead_time_range: tuple[int, int] = (6, 200)
    # Bounds on the cost of each ARX fit, and of each start above the selected order.
    max_arx_weights: int = 250
    max_restart_weights: int = 600
    # Short segments limit error accumulation, and expose the model to many initial states.
    search_segment_rows: int = 1_000
    segment_rows: int = 2_500
    # Enough rows to rank the candidates. Only the selected one is trained on all rows.
    max_search_rows: int = 10_000
    # Validation is spread over the records, whose operating point may drift.
    n_validation_segments: int = 4
    # A short simulation rewards a slow mode that only propagates the initial error.
    min_validation_rows: int = 300
    # Adjacent errors are correlated: this many count as one independent sample.
    error_correlation_rows: int = 10
    # A larger model must gain at least 3%, and on few rows need not gain more than 35%.
    improvement_threshold_range: tuple[float, float] = (0.65, 0.97)
    # Up to this length the result varies much between starts, so their number is doubled.
    extra_starts_max_rows: int = 3_000
    # A longer record averages out disturbances and covers the state space, so it needs neither
    # error whitening nor pseudo-observations.
    short_record_rows: int = 10_000
    # The white-noise fraction that is added to the errors' variance keeps the whitening filter
    # from suppressing low frequencies entirely.
    whitening_noise_fraction: float = 0.1
    # The weight of a pseudo-observation, relative to a measurement as accurate as its teacher.
    # The linear teacher is biased, so it only bounds extrapolation.
    linear_teacher_weight: float = 3e-4
    ensemble_teacher_weight: float = 0.3
    # A time constant above this fraction of the longest record is not distinguishable from an
    # integrator's.
    integrator_time_fraction: float = 0.1
    # An output with less than this fraction of a mode's largest gain only reflects crosstalk.
    min_relative_mode_gain: float = 0.1
    # A network with this multiple of its linear start's error has diverged.
    divergence_ratio: float = 2.0
    # Ratios of process to measurement noise variance, from a filter that copies the
    # measurements to one that is nearly a free run.
    noise_ratios: tuple[float, ...] = (1e8, 1e2, 10.0, 1.0, 0.1, 1e-2, 1e-3, 1e-4)


SEARCH = SearchConstants()
