from . import sets
from ._autograd import gradients
from ._gda.solve import solve
from ._gda.steps import Steps
from ._multipliers.minimize_max import minimize_max
from ._regression import fit_worst_case
from ._results import Progress, Regularity, Result, WorstCaseResult
from ._worst_group import WorstGroupClassifier, WorstGroupRegressor

__all__ = [
    "Progress",
    "Regularity",
    "Result",
    "Steps",
    "WorstCaseResult",
    "WorstGroupClassifier",
    "WorstGroupRegressor",
    "fit_worst_case",
    "gradients",
    "minimize_max",
    "sets",
    "solve",
]
