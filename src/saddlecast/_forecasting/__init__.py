"""Forecast a training run, check it and plan it."""
