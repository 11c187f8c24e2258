"""The losses. One definition of each serves the forecast, the simulation and the solvers.

Give `Problem` a loss by name, such as `"huber"`, or as an object, such as `Huber(0.5)` or a `Custom` of your own.
"""

from ._absolute import Absolute
from ._custom import Custom
from ._expectations import (
    Expected as Expected,
    ScoreLaw as ScoreLaw,
    Supervision as Supervision,
    expect as expect,
    supervision as supervision,
    target_of as target_of,
)
from ._hinge import Hinge
from ._huber import Huber
from ._logistic import Logistic
from ._loss import (
    BaseLoss as BaseLoss,
    CompiledLoss as CompiledLoss,
    Loss,
    Moments as Moments,
    Parameters as Parameters,
    slopes as slopes,
    worst as worst,
)
from ._names import as_loss as as_loss
from ._normal import MEAN_ABS as MEAN_ABS, folded as folded
from ._softmax import Softmax, Softmaxed as Softmaxed, softmax_slopes as softmax_slopes
from ._squared import Squared
from ._user_function import UserFunction as UserFunction

# The names for users. The others serve the rest of the package, and may change.
__all__ = ["Absolute", "Custom", "Hinge", "Huber", "Logistic", "Loss", "Softmax", "Squared"]
