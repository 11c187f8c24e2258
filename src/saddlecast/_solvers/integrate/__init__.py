"""Adaptive integrators for an ODE whose right-hand side is smooth between breakpoints. They know nothing of SGD."""
