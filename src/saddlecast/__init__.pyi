from . import linear as linear
from . import losses as losses
from . import minimax as minimax
from . import schedules as schedules
from . import spectra as spectra
from ._outcome import ComputationError as ComputationError
from ._outcome import SaddlecastWarning as SaddlecastWarning
from ._outcome import Status as Status
from ._tables.model_file import load_model as load_model
from .linear import AdversarialClassifier as AdversarialClassifier
from .linear import AdversarialRegressor as AdversarialRegressor
from .linear import robust_scorer as robust_scorer

__version__: str
