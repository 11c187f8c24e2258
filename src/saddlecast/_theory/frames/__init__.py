"""A problem's data in the coordinates where its ODE is simplest. Frames are made once, and shared by every question."""

import math

from saddlecast._problem.data import Samples
from saddlecast._problem.problem import Problem

from .endless import endless_frame
from .frame import Frame
from .gaussian import GaussianFrame, gaussian_frame
from .rows import RowFrame, row_frame

__all__ = ["Frame", "GaussianFrame", "RowFrame", "frame_of"]


def frame_of(problem: Problem) -> Frame:
    """The problem's exact frame, with no compression."""
    if isinstance(problem.data, Samples):
        return problem._reduced("frame", lambda: row_frame(problem))
    make = endless_frame if problem.dimension == math.inf else gaussian_frame
    return problem._reduced("frame", lambda: make(problem))
