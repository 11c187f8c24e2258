"""The design matrix that the linear solvers share, and the choice of its independent columns."""
