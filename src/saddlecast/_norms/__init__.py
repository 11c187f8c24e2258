"""The norms in which an attack is measured, one file each. A new norm is a subclass of `Norm`, listed in `NORMS`."""

from saddlecast._core.checks import choice

from .l2 import L2
from .linf import Linf
from .norm import CompiledNorm, Norm

__all__ = ["L2", "NORMS", "CompiledNorm", "Linf", "Norm", "as_norm"]

NORMS: dict[str, Norm] = {norm.name: norm for norm in (L2(), Linf())}


def as_norm(name: str) -> Norm:
    """The norm that a user named."""
    return NORMS[choice("norm", name, NORMS)]
