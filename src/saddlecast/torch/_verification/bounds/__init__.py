"""Lower bounds on linear functions of a graph's output, over a region of its input."""
