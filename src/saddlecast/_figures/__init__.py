"""The six figures of the source paper, computed with the package's public functions."""
