"""Adversarial training that you can see coming: forecast it, check it, plan it, run it.

Names load on first use, so importing the package costs nothing. `__init__.pyi` lists them.
"""

import lazy_loader as _lazy_loader

__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.3.0"
