"""Cross-validation, searches and scorers of explainers."""
