from . import (
    linear as linear,
    losses as losses,
    minimax as minimax,
    optimizers as optimizers,
    schedules as schedules,
    spectra as spectra,
)
from ._core.outcome import (
    ComputationError as ComputationError,
    SaddlecastWarning as SaddlecastWarning,
    Status as Status,
)
from ._forecasting.problem.curves import Curves as Curves
from ._forecasting.problem.data import Gaussian as Gaussian, Samples as Samples
from ._forecasting.problem.problem import Problem as Problem
from ._forecasting.problem.statistic import Statistic as Statistic
from ._forecasting.simulation.simulating import simulate as simulate
from ._forecasting.studies.planning.budgets import Budget as Budget, samples_needed as samples_needed
from ._forecasting.studies.planning.planning import plan as plan
from ._forecasting.studies.sweep.pictures import plot_heat_map as plot_heat_map, plot_trade_off as plot_trade_off
from ._forecasting.studies.sweep.sweeping import sweep as sweep
from ._forecasting.theory.forecasting import forecast as forecast
from ._forecasting.theory.gaussian_fit import fit_gaussian as fit_gaussian
from ._forecasting.theory.ideal_rates import IdealRates as IdealRates, ideal_rates as ideal_rates
from ._forecasting.theory.least_squares.bounds import Bounds as Bounds, bounds as bounds
from ._forecasting.theory.limits import Limit as Limit, limit as limit
from ._forecasting.theory.optima import Optimum as Optimum, optimum as optimum
from ._forecasting.theory.sample_size.choosing import sample_size_curve as sample_size_curve
from ._forecasting.theory.sample_size.curve import SampleSizeCurve as SampleSizeCurve
from ._forecasting.theory.stable_rate import max_learning_rate as max_learning_rate
from ._forecasting.theory.volterra import Volterra as Volterra, volterra as volterra
from ._tabular.audit.auditing import audit as audit
from ._tabular.audit.result import Audit as Audit
from ._tabular.models.boosting.estimators import (
    AdversarialBoostingClassifier as AdversarialBoostingClassifier,
    AdversarialBoostingRegressor as AdversarialBoostingRegressor,
)
from ._tabular.models.export import to_lightgbm as to_lightgbm
from ._tabular.models.model_file import load_model as load_model
from ._tabular.threats import Threat as Threat
from ._tabular.training.train_table import TrainedTable as TrainedTable, train_table as train_table
from .linear import (
    AdversarialClassifier as AdversarialClassifier,
    AdversarialRegressor as AdversarialRegressor,
    robust_scorer as robust_scorer,
)

__version__: str
