from . import sets
from ._results import Progress, Result
from ._solve import solve
from ._steps import Steps

__all__ = ["Progress", "Result", "Steps", "sets", "solve"]
