"""Robust neural networks in PyTorch: the Smoothed-GDA optimizer, attacks, training and evaluation.

This needs the extra `torch`: `pip install "saddlecast[torch]"`.
"""

try:
    import safetensors as _safetensors  # noqa: F401
    import torch as _torch  # noqa: F401
except ModuleNotFoundError as _error:
    raise ModuleNotFoundError(
        f'Networks need {_error.name}, which is not installed. Install it with: pip install "saddlecast[torch]"',
        name=_error.name,
    ) from None

from ._attacks.accuracy import Evaluation
from ._attacks.attacks import TargetedImages, attack_each_class, fgsm, pgd
from ._attacks.evaluation import evaluate
from ._data.datasets import read_images
from ._data.image_folder import ImageFolder
from ._files import load_network
from ._networks import ConvNet, IntervalNet, Normalize, ResNet, StridedNet, sparse_init
from ._reports.reporting import report
from ._training.groups import WorstGroup
from ._training.loop import train
from ._training.objective import RobustLoss
from ._training.optimizer import SmoothedGDA, project_simplex
from ._training.recipes import Recipe
from ._training.record import Training
from ._verification.certificate import Certificate
from ._verification.certification import certify
from ._verification.properties import Verdict, verify
from ._verification.readers.onnx_network import OnnxNetwork
from ._verification.smoothing import SmoothedCertificate, certify_smoothed

__all__ = [
    "Certificate",
    "ConvNet",
    "Evaluation",
    "ImageFolder",
    "IntervalNet",
    "Normalize",
    "OnnxNetwork",
    "Recipe",
    "ResNet",
    "RobustLoss",
    "SmoothedCertificate",
    "SmoothedGDA",
    "StridedNet",
    "TargetedImages",
    "Training",
    "Verdict",
    "WorstGroup",
    "attack_each_class",
    "certify",
    "certify_smoothed",
    "evaluate",
    "fgsm",
    "load_network",
    "pgd",
    "project_simplex",
    "read_images",
    "report",
    "sparse_init",
    "train",
    "verify",
]
