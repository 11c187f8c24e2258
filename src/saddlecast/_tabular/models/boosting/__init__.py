"""Boosted trees that are trained against a threat: on the sum of each tree's worst leaf within a row's reach."""
