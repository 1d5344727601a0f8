"""The protocols for other libraries' models and for composite models."""
