"""Real streaming SGD and its SDE, in compiled kernels.

The population's sampler draws the samples, a rate rule sets each step's rate, and a stepper joins the two into steps.
"""
