from . import sets
from ._minimize_max import minimize_max
from ._regularity import Regularity
from ._results import Progress, Result, WorstCaseResult
from ._solve import solve
from ._steps import Steps

__all__ = ["Progress", "Regularity", "Result", "Steps", "WorstCaseResult", "minimize_max", "sets", "solve"]
