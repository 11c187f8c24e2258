"""The settings of a training run, and how those that were left out are filled in."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

from torch import nn

from saddlecast._core.checks import choice, count, positive, real
from saddlecast.torch._networks import IntervalNet
from saddlecast.torch._threat import Bounds, Radius, ThreatModel
from saddlecast.torch._wrappers import unwrapped

from .named_recipes import NAMED, PLAIN, Settings
from .objective import METHODS, check_noise_threat

_SCHEDULES: dict[str, Callable[[float], float]] = {  # The shares are tuned.
    "triangle": lambda progress: min(progress / 0.15, (1 - progress) / 0.85),
    "trapezoid": lambda progress: min(progress / 0.02, 1, (1 - progress) / 0.6),
    "drop": lambda progress: 0.1 if progress > 0.5 else 1.0,
    "constant": lambda _: 1.0,
}
_SMOOTHED_GDA_SETTINGS = {"targets", "smoothing", "averaging", "dual_rate"}
# How a run eases into its radius. Usual initial weights widen an interval many times over in each layer, and the
# quickest way to narrow it is to switch every unit off. A slow start and a clean loss prevent that, as in Gowal and
# others (2018). Tuned on held-out images.
_USUAL_START = {"ramp": 0.2, "ramp_power": 1.0, "clean_share": 0.0}
_GENTLE_START = {"ramp": 0.3, "ramp_power": 2.0, "clean_share": 0.5}


class _MethodDefault(float):
    """A setting that the method filled in. It is filled in anew if `dataclasses.replace` changes the method."""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How to train. Only `radius` is required: the defaults are the settings that did best at equal work.

    `Recipe.named` gives the settings for a standard data set.

    Attributes:
        radius: ε, the attack that the network should withstand, and that validation uses. As in `pgd`.
        norm: `"linf"` or `"l2"`.
        bounds: The range of a pixel, or `None` for no limit.
        method: `"pgd"`, `"fgsm"`, `"ibp"`, `"noise"`, `"smoothed-gda"` or `"hard-max"`, as in `RobustLoss`. Giving
            `targets`, `smoothing`, `averaging` or `dual_rate` and no method chooses `"smoothed-gda"`.
        epochs: Passes over the data. It may be a fraction.
        batch_size: Images in a step, over all processes. A data loader keeps its own.
        learning_rate: Adam's peak rate, which is by default 0.002 if `scale_rates` is off. An optimizer that you pass
            keeps its own.
        betas: Adam's two decay rates. A short memory for the second lets a short run take a high rate.
        scale_rates: Whether Adam's rate falls as 1/√fan-in in layers with more than 16 inputs to a unit. If you give a
            `learning_rate`, this is off unless you ask for it.
        clip_norm: The longest gradient to step along.
        schedule: `"trapezoid"` rises for 2% of the run and falls to 0 over the last 60%, `"triangle"` rises for 15%
            and then falls, `"drop"` falls tenfold half way, and `"constant"` does none of that.
        ramp: The share of the run over which the radius grows from 0. By default 0.2.
        ramp_power: Meanwhile the radius grows as this power of time. By default 1.
        clean_share: c, for a loss of c·(clean) + (1 − c)·(attacked). It falls from 1 to c during the ramp. By default
            there is no clean loss. For `"ibp"` on any network but `IntervalNet`, these three default to 0.3, 2 and 0.5.
        overshoot: Training attacks at this multiple of `radius`, which makes up for their few steps. The default is
            1 for methods other than `"pgd"`, and with a `step_size`.
        targets: How many of the likeliest wrong classes to attack towards, or `None` for all.
        attack_steps: The steps of each training attack.
        step_size: A constant attack step. By default the steps start long and shrink to nothing.
        random_start: Whether training attacks start at a random point of the ball.
        noise_std: σ, for the method `"noise"`. By default half the radius. Give `certify_smoothed` the same.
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

    radius: Radius
    norm: str = "linf"
    bounds: Bounds = (0, 1)
    method: str = "pgd"
    epochs: float = 10
    batch_size: int = 64
    learning_rate: float = 0.02
    betas: tuple[float, float] = (0.9, 0.95)
    scale_rates: bool = True
    clip_norm: float | None = None
    schedule: str = "trapezoid"
    ramp: float | None = None
    ramp_power: float | None = None
    clean_share: float | None = None
    overshoot: float = 1.2
    targets: int | None = 2
    attack_steps: int = 3
    step_size: float | None = None
    random_start: bool = True
    noise_std: float | None = None
    smoothing: float = 0.2
    averaging: float = 0.8
    dual_rate: float = 0.5
    worst: str | None = None
    group_rate: float = 1e-3
    validations: int | None = None
    augment: bool = False
    precision: str = "auto"

    def __new__(cls, *_: object, **settings: object) -> Self:
        """Note which settings were given: the others may follow from them, or come from a stored run."""
        recipe = super().__new__(cls)
        vars(recipe)["_given"] = frozenset(settings)
        return recipe

    def __post_init__(self) -> None:
        vars(self).update(_implied_settings(self))
        choice("method", self.method, METHODS)
        choice("schedule", self.schedule, _SCHEDULES)
        choice("precision", self.precision, ("auto", "float32", "bfloat16", "float16"))
        if self.worst is not None:
            choice("worst", self.worst, ("class", "group"))
        if self.method == "noise":
            check_noise_threat(threat_of(self))
        elif not _is_open(self, "noise_std"):
            raise ValueError(f"noise_std is for method='noise', not {self.method!r}.")
        vars(self).update(_plain_numbers(self) | _method_defaults(self))

    @classmethod
    def named(cls, name: str, *, dataset: str, **changes: Any) -> "Recipe":
        """A recipe for `"mnist"`, `"fashion-mnist"` or `"cifar10"`, with any changes.

        `"fast"` is tuned for `StridedNet`, and `"certified"` for `IntervalNet`.
        `"quick"` and `"paper"` use Smoothed-GDA.

        Examples:
            >>> Recipe.named("paper", dataset="cifar10", epochs=1).attack_steps
            10
        """
        recipes = NAMED[choice("dataset", dataset, NAMED)]
        return cls(**recipes[choice("recipe", name, recipes)] | changes)


def threat_of(recipe: Recipe) -> ThreatModel:
    """The attack that the network should withstand."""
    return ThreatModel(recipe.radius, recipe.norm, recipe.bounds)


def rate_factor(recipe: Recipe, progress: float) -> float:
    """The share of the peak learning rate to use, when this share of the run has passed."""
    return _SCHEDULES[recipe.schedule](progress)


def ramp_passed(recipe: Recipe, progress: float) -> float:
    """The share of the ramp that has passed, when this share of the run has."""
    return min(1.0, progress / recipe.ramp) if recipe.ramp else 1.0


def adapted(recipe: Recipe, model: nn.Module) -> Recipe:
    """The recipe of a new run of this model. `IntervalNet` starts with narrow intervals, and needs no gentle start."""
    if not isinstance(unwrapped(model), IntervalNet):
        return recipe
    changes: Settings = {name: value for name, value in _USUAL_START.items() if _is_open(recipe, name)}
    return replace(recipe, **changes)


def resumed(recipe: Recipe, stored: Recipe) -> dict[str, object]:
    """The settings that a call asks of a stored run: those that it gives, and the run's own for the others."""
    asked = as_settings(recipe)
    given = [name for name in _given(recipe) if not isinstance(getattr(recipe, name), _MethodDefault)]
    return as_settings(stored) | {name: asked[name] for name in given}


def as_settings(recipe: Recipe) -> Settings:
    """The recipe as JSON holds it."""
    return json.loads(json.dumps(asdict(recipe)))


def from_settings(settings: Settings) -> Recipe:
    """The recipe among stored settings. One that an older file lacks gets the value that does nothing."""
    known = {field.name: settings[field.name] for field in fields(Recipe) if field.name in settings}
    absent: Settings = PLAIN | {"ramp_power": 1.0, "clean_share": 0.0}
    return Recipe(**absent | known)


def _given(recipe: Recipe) -> frozenset[str]:
    return vars(recipe)["_given"]


def _is_open(recipe: Recipe, name: str) -> bool:
    return isinstance(getattr(recipe, name), _MethodDefault | None)


def _method_defaults(recipe: Recipe) -> dict[str, float | None]:
    """The method's values for the settings that are left to it."""
    start = _GENTLE_START if recipe.method == "ibp" else _USUAL_START
    defaults: dict[str, float | None] = {name: _MethodDefault(value) for name, value in start.items()}
    defaults["noise_std"] = _MethodDefault(threat_of(recipe).radius / 2) if recipe.method == "noise" else None
    return {name: value for name, value in defaults.items() if _is_open(recipe, name)}


def _implied_settings(recipe: Recipe) -> dict[str, object]:
    """The settings that were left out, and whose usual default would not fit those that were given."""
    given = _given(recipe)
    method = recipe.method
    if "method" not in given and given & _SMOOTHED_GDA_SETTINGS:
        method = "smoothed-gda"
    implied: dict[str, object] = {"method": method}
    if "learning_rate" in given:
        implied["scale_rates"] = False
    if not recipe.scale_rates:
        implied["learning_rate"] = PLAIN["learning_rate"]
    if method != "pgd" or recipe.step_size is not None:
        implied["overshoot"] = 1.0
    return {name: value for name, value in implied.items() if name not in given}


def _plain_numbers(recipe: Recipe) -> dict[str, object]:
    """The numerical settings, checked and in Python's own types, so that they can be stored and compared."""
    threat = threat_of(recipe)
    if not isinstance(recipe.betas, tuple | list) or len(recipe.betas) != 2:
        raise TypeError(f"betas must be a pair, such as (0.9, 0.999), not {recipe.betas!r}.")
    numbers: dict[str, object] = {
        "radius": threat.radii,
        "bounds": threat.bounds,
        "betas": tuple(_share("Each of betas", beta) for beta in recipe.betas),
        "batch_size": count("batch_size", recipe.batch_size),
        "attack_steps": count("attack_steps", recipe.attack_steps),
        "overshoot": real("overshoot", recipe.overshoot, low=1),
        "smoothing": real("smoothing", recipe.smoothing, low=0),
        "averaging": _share("averaging", positive("averaging", recipe.averaging)),
    }
    for name in ("epochs", "learning_rate", "dual_rate", "group_rate"):
        numbers[name] = positive(name, getattr(recipe, name))
    optional: dict[str, Callable[[str, object], float]] = {
        "clip_norm": positive,
        "ramp": _share,
        "ramp_power": positive,
        "clean_share": _share,
        "targets": count,
        "step_size": positive,
        "noise_std": positive,
        "validations": count,
    }
    for name, check in optional.items():
        if getattr(recipe, name) is not None:
            numbers[name] = check(name, getattr(recipe, name))
    return numbers


def _share(name: str, value: object) -> float:
    return real(name, value, low=0, high=1)
