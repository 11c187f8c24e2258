"""The settings of a training run, and the named ones for the standard data sets."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from saddlecast._core.checks import choice, count, positive, real
from saddlecast.torch._threat import Bounds, ThreatModel

from .objective import METHODS


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How to train. Only `radius` has no default; `Recipe.named` gives the settings for a standard data set.

    Attributes:
        radius: ε, the attack that the network should withstand, and that validation uses. As in `pgd`.
        norm: `"linf"` or `"l2"`.
        bounds: The range of a pixel, or `None` for no limit.
        method: `"smoothed-gda"`, `"hard-max"`, `"pgd"`, `"fgsm"` or `"ibp"`, as in `RobustLoss`.
        epochs: Passes over the data. It may be a fraction.
        batch_size: Images in a step, over all processes. A data loader keeps its own.
        learning_rate: Adam's peak rate. An optimizer that you pass keeps its own.
        betas: Adam's two decay rates. A short memory for the second lets a short run take a high rate.
        scale_rates: Whether Adam's rate falls as 1/√fan-in in layers with more than 16 inputs to a unit.
        clip_norm: The longest gradient to step along.
        schedule: `"triangle"` rises for 15% of the run and then falls to 0, `"trapezoid"` rises for 2% and falls
            over the last 60%, `"drop"` falls tenfold half way, and `"constant"` does none of that.
        ramp: The share of the run over which the radius grows from 0.
        overshoot: Training attacks at this multiple of `radius`, which makes up for their few steps.
        targets: How many of the likeliest wrong classes to attack towards, or `None` for all.
        attack_steps: The steps of each training attack.
        step_size: A constant attack step. By default the steps start long and shrink to nothing.
        random_start: Whether training attacks start at a random point of the ball.
        smoothing: p, as in `SmoothedGDA`. The other methods do not use it.
        averaging: β.
        dual_rate: α, as in `RobustLoss`.
        worst: `"class"` or `"group"` trains for the worst of them, as in `WorstGroup`, and `None` for the average.
        group_rate: α, as in `WorstGroup`.
        validations: How often to validate in a run. By default each epoch, and at least five times.
        augment: Whether to shift each image by up to an eighth of its height, and mirror half of them.
        precision: `"float32"`, which leaves the model's own precision alone, `"bfloat16"` or `"float16"`. `"auto"` is
            bfloat16 where the hardware has instructions for it. Validation never uses autocast.
    """

    radius: Any
    norm: str = "linf"
    bounds: Bounds = (0, 1)
    method: str = "smoothed-gda"
    epochs: float = 10
    batch_size: int = 50
    learning_rate: float = 2e-3
    betas: tuple[float, float] = (0.9, 0.95)
    scale_rates: bool = False
    clip_norm: float | None = None
    schedule: str = "triangle"
    ramp: float = 0.3
    overshoot: float = 1.0
    targets: int | None = 2
    attack_steps: int = 5
    step_size: float | None = None
    random_start: bool = True
    smoothing: float = 0.2
    averaging: float = 0.8
    dual_rate: float = 0.5
    worst: str | None = None
    group_rate: float = 1e-3
    validations: int | None = None
    augment: bool = False
    precision: str = "auto"

    def __post_init__(self) -> None:
        threat = threat_of(self)
        choice("method", self.method, METHODS)
        choice("schedule", self.schedule, _SCHEDULES)
        if self.worst is not None:
            choice("worst", self.worst, ("class", "group"))
        choice("precision", self.precision, ("auto", "float32", "bfloat16", "float16"))
        if not isinstance(self.betas, tuple | list) or len(self.betas) != 2:
            raise TypeError(f"betas must be a pair, such as (0.9, 0.999), not {self.betas!r}.")
        # Plain numbers, so that a recipe made of NumPy's can be stored and compared.
        plain = {
            "radius": threat.radii,
            "bounds": threat.bounds,
            "epochs": positive("epochs", self.epochs),
            "batch_size": count("batch_size", self.batch_size),
            "learning_rate": positive("learning_rate", self.learning_rate),
            "betas": tuple(real("Each of betas", beta, low=0, high=1) for beta in self.betas),
            "ramp": real("ramp", self.ramp, low=0, high=1),
            "overshoot": real("overshoot", self.overshoot, low=1),
            "targets": None if self.targets is None else count("targets", self.targets),
            "attack_steps": count("attack_steps", self.attack_steps),
            "step_size": None if self.step_size is None else positive("step_size", self.step_size),
            "smoothing": real("smoothing", self.smoothing, low=0),
            "averaging": real("averaging", positive("averaging", self.averaging), high=1),
            "dual_rate": positive("dual_rate", self.dual_rate),
            "group_rate": positive("group_rate", self.group_rate),
            "clip_norm": None if self.clip_norm is None else positive("clip_norm", self.clip_norm),
            "validations": None if self.validations is None else count("validations", self.validations),
        }
        for name, value in plain.items():
            object.__setattr__(self, name, value)

    @classmethod
    def named(cls, name: str, *, dataset: str, **changes: Any) -> "Recipe":
        """A recipe for `"mnist"`, `"fashion-mnist"` or `"cifar10"`, with any changes.

        `"fast"` is tuned for `StridedNet`, and `"certified"` for `IntervalNet`.
        `"quick"` and `"paper"` use Smoothed-GDA.

        Examples:
            >>> Recipe.named("paper", dataset="cifar10", epochs=1).attack_steps
            10
        """
        recipes = _NAMED[choice("dataset", dataset, _NAMED)]
        return cls(**recipes[choice("recipe", name, recipes)] | changes)


def threat_of(recipe: Recipe) -> ThreatModel:
    """The attack that the network should withstand."""
    return ThreatModel(recipe.radius, recipe.norm, recipe.bounds)


def rate_factor(recipe: Recipe, progress: float) -> float:
    """The share of the peak learning rate to use, when this share of the run has passed."""
    return _SCHEDULES[recipe.schedule](progress)


def as_settings(recipe: Recipe) -> dict[str, Any]:
    """The recipe as JSON holds it."""
    return json.loads(json.dumps(vars(recipe)))


_SCHEDULES: dict[str, Callable[[float], float]] = {  # The shares are tuned.
    "triangle": lambda progress: min(progress / 0.15, (1 - progress) / 0.85),
    "trapezoid": lambda progress: min(progress / 0.02, 1, (1 - progress) / 0.6),
    "drop": lambda progress: 0.1 if progress > 0.5 else 1.0,
    "constant": lambda _: 1.0,
}

# Cited: for MNIST and CIFAR-10, the radii, epochs and attacks of "paper" are from the appendix of Zhang, Xiao, Sun and
# Luo (2020), as are the defaults of p, β and α. "quick" is tuned for short runs on a CPU.
_PAPER: dict[str, Any] = {
    "batch_size": 64,
    "betas": (0.9, 0.999),
    "targets": None,
    "random_start": False,
    "ramp": 0,
    "precision": "float32",
}
_PAPER_DIGITS = _PAPER | {
    "epochs": 100,
    "attack_steps": 40,
    "step_size": 0.01,
    "learning_rate": 5e-4,
    "schedule": "drop",
}
_QUICK_DIGITS = {"epochs": 2, "batch_size": 32, "learning_rate": 4e-3, "overshoot": 1.2, "targets": 1}
_COLOUR = {"radius": 0.031, "augment": True}
# Tuned on held-out training images: "fast" on MNIST and on CIFAR-10, and "certified" on MNIST alone.
_STRIDED: dict[str, Any] = {"scale_rates": True, "schedule": "trapezoid", "validations": 5, "batch_size": 64}
_FAST_DIGITS = _STRIDED | {
    "method": "pgd",
    "epochs": 5,
    "learning_rate": 0.02,
    "attack_steps": 3,
    "overshoot": 1.2,
    "ramp": 0.2,
}
_FAST_COLOUR = _STRIDED | {"method": "fgsm", "epochs": 40, "batch_size": 128, "learning_rate": 0.02, "ramp": 0.1}
_CERTIFIED = _STRIDED | {
    "method": "ibp",
    "epochs": 14,
    "learning_rate": 0.015,
    "overshoot": 1.1,
    "betas": (0.9, 0.999),
    "clip_norm": 10,
}
TUNED_NETWORKS = {"fast": "stridednet", "certified": "intervalnet"}
_NAMED: dict[str, dict[str, dict[str, Any]]] = {
    "mnist": {
        "fast": _FAST_DIGITS | {"radius": 0.3},
        "certified": _CERTIFIED | {"radius": 0.3},
        "quick": _QUICK_DIGITS | {"radius": 0.3},
        "paper": _PAPER_DIGITS | {"radius": 0.4},
    },
    "fashion-mnist": {
        "fast": _FAST_DIGITS | {"radius": 0.1},
        "certified": _CERTIFIED | {"radius": 0.1},
        "quick": _QUICK_DIGITS | {"radius": 0.1},
        "paper": _PAPER_DIGITS | {"radius": 0.1},
    },
    "cifar10": {
        "fast": _COLOUR | _FAST_COLOUR | {"radius": 8 / 255},
        "certified": _COLOUR | _CERTIFIED | {"radius": 8 / 255},
        "quick": _COLOUR | {"epochs": 2, "targets": 1, "attack_steps": 2},
        "paper": _COLOUR | _PAPER | {"epochs": 30, "attack_steps": 10, "step_size": 0.007, "learning_rate": 1e-3},
    },
}
