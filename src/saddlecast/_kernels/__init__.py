"""How the package compiles: Numba conventions, the disk cache, random numbers and interruptible loops."""
