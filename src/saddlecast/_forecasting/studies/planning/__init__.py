"""Searches for a learning rate or a horizon, judged by forecasts or by real runs."""
