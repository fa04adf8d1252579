"""Gaussian processes as reward models, exact and sparse."""
