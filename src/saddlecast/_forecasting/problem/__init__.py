"""The description of a problem, and of a training run on it. One description feeds theory and experiment alike."""
