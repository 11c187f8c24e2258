"""Robust linear models, and their exact evaluation."""
