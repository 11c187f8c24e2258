"""The exact solver: an interior-point method that stops on a duality gap.

`design` and `equations` hold the linear algebra. `descent` and `interior` take the steps for any `problem`, through the
Newton system (`newton`, `cones`) of its attack: `norm_problem` and `norm_system`, or `threat_problem` and
`threat_system` on a `lifting` of the `boxes`. `solver` and `threat_solver` presolve (`reductions`) and choose a method,
which may also be `working_set` or `multipliers`.
"""
