"""Forecasts and simulations over a grid of settings, on threads or on a cluster."""
