"""Where x may lie, and the origin from which its size is measured."""

from dataclasses import dataclass

import numpy as np

from saddlecast._core.checks import Array
from saddlecast.minimax.sets import Box


@dataclass
class Domain:
    """The bounds, and the origin. That is zero, until `far_from_origin` finds that zero says nothing of a variable."""

    box: Box
    origin: Array

    def sizes(self, x: Array) -> Array:
        """The length over which each variable is taken to vary. Its rounding error goes by |x| whatever the origin."""
        return np.abs(x - self.origin)
