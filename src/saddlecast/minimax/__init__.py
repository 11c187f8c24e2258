"""Minimise a worst case with Smoothed-GDA.

`minimize_max` takes a finite family of functions, and `solve` any smooth problem that is concave in the maximiser.
"""

import lazy_loader as _lazy_loader

__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
