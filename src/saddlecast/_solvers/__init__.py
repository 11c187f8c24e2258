"""Numerical methods that more than one job uses."""
