"""Attacks, which bound robust accuracy from above."""
