"""Harden and audit a table model."""
