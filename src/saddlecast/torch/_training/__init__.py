"""Robust training: recipes, objectives, optimizers and the loop."""
