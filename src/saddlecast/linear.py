"""Linear models that withstand perturbed inputs, as scikit-learn estimators, and their exact evaluation."""

from saddlecast._tabular.audit.scorer import robust_error, robust_score, robust_scorer
from saddlecast._tabular.models.linear.estimators import AdversarialClassifier, AdversarialRegressor
from saddlecast._tabular.models.linear.evaluation import attack, certified_radius
from saddlecast._tabular.models.linear.path import RadiusPath, radius_path

__all__ = [
    "AdversarialClassifier",
    "AdversarialRegressor",
    "RadiusPath",
    "attack",
    "certified_radius",
    "radius_path",
    "robust_error",
    "robust_score",
    "robust_scorer",
]
