"""The exact solver's interior-point method, with a threat in the place of a norm.

`boxes` gives each cell's interval, and `lifting` writes the worst case as linear constraints. `problem` holds the dual
bound, `system` the Newton step, and `solver` is the entry point.
"""
