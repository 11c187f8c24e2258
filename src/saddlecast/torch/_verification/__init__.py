"""Proofs, which bound robust accuracy from below."""
