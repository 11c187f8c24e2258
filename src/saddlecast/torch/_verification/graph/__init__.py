"""A network as a list of operations, each of which knows how it is bounded and how much it can round."""
