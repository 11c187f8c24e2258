"""Exact fits of one linear score under attack: an interior-point method that stops on a duality gap.

In the order of a fit:

1. `solver` presolves (`reductions`) and chooses a method.
2. `descent` holds the outer loops. Tall ℓ2 regressions first try `multipliers`, and wide ℓ∞ fits use a `working_set`.
3. `interior` takes one step, for each loss.
4. That step solves the Newton system (`newton`) of the attack. A norm's is `norm_system`, on `cones` and `equations`.
5. The `problem`, such as a `norm_problem`, checks each dual point before it gives a bound.

Another kind of attack brings its own problem and Newton system to `descent.fit_attacked`.
"""
