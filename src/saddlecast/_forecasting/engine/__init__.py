"""Solving for the mean and covariance of the iterate, and the reasons to doubt the solution."""
