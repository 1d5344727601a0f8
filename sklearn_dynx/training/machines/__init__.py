"""The parametric machine, which curve models and the forecaster share."""
