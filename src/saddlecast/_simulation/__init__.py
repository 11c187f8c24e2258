"""Real streaming SGD and its SDE, in compiled kernels.

A `source` draws the samples, a `pilot` sets each step's rate, and a `walker` joins the two into steps.
"""
