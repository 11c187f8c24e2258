"""The rows of a real data set. They stay as they are, and only the iterate is taken to be Gaussian."""
