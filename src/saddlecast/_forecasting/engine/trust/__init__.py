"""Estimates of what the theory leaves out of a run. The theory is a limit of many small steps in many dimensions.

Each estimate is of the error in the curves: a share of a risk, or a difference in accuracy. Their constants are tuned
on the seeds under 1,000 of benchmarks/awkward_problems.py, so that a trusted curve is within 3% of real runs.
"""
