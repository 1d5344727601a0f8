"""The values of a network's layers."""
