"""Proofs about networks. `readers` turn a model into a `graph`, on which `bounds` and then `search` work."""
