"""The exact solver: an interior-point method that stops on a duality gap.

In the order of a fit:

1. `solver`, or `threat_solver` under a threat, presolves (`reductions`) and chooses a method.
2. `descent` holds the outer loops. Tall ℓ2 regressions first try `multipliers`, and wide ℓ∞ fits use a `working_set`.
3. `interior` takes one step, for each loss.
4. That step solves the Newton system (`newton`) of the attack: `norm_system`, or `threat_system` on a `lifting` of the
   `boxes`. Both rest on `cones` and `equations`.
5. The `problem`, a `norm_problem` or a `threat_problem`, checks each dual point before it gives a bound.
"""
