"""The kinds of table model, and the file that stores one."""

KIND_NAMES = {"linear": "linear model", "boosting": "boosted trees"}
"""The kinds of model, as `--model` and the model file call them, and in words."""
