"""A proximal method of multipliers for min maxᵢ Fᵢ(x) where c(x) ≤ 0, with a quasi-Newton inner solve.

An `Iteration` (`dense` or `matrix_free`) lowers the `AugmentedLagrangian` in x, and then updates the multipliers y.
`OuterLoop` repeats that until the `StationarityTest` passes. `FiniteMaximum` stacks the functions and the
constraints, `feasibility` takes over when those are not met, and `NoiseWatch` tracks the values' precision.
A constant with no stated source is tuned.
"""
