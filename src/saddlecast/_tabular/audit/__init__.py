"""Attacks on the raw inputs of any fitted model: exact where it is linear, and otherwise a search."""
