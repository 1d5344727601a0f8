"""The warning classes."""


class DataQualityWarning(UserWarning):
    """The data cannot determine the model, or part of it was left out of the fit.

    Examples
    --------
    >>> import warnings
    >>> from sklearn_dynx import DataQualityWarning
    >>> with warnings.catch_warnings(action="ignore", category=DataQualityWarning):
    ...     warnings.warn("not shown", DataQualityWarning)
    """
