"""Gaussian mixtures, whose scores are exactly normal."""
