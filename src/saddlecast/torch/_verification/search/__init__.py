"""Branch and bound, for the rows that one bound cannot settle."""
