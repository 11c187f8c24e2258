"""Streaming SGD: one step for each row, on the compiled kernel that `simulate` uses.

Each module imports only from those before it: `coordinates`, `run` and `fitting`.
"""
