"""The plugin hook and the discovery of explainers."""
