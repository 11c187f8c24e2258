"""Compiled SGD on a linear model, for simulations and for streaming fits."""
