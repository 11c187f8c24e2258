"""Exact fits under the threats whose worst case couples a row's cells or a model's classes.

These are `max_changes`, and switched labels in a multinomial model. The worst case is then a nest of maxima, which no
few variables describe. So each maximum becomes a mixture of its options, and the method of multipliers finds the
equilibrium of model and mixtures. In order: `mixtures`, `moves`, `problem` and `solver`.
"""
