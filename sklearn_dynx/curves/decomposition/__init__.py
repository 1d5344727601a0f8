"""Functional principal components and elastic alignment."""
