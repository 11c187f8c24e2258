"""What can be said about adversarial SGD without running it."""
