"""A study of a Gaussian model, from an experiment file. docs/formats.md describes the format."""

import inspect
import math
import tomllib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np

from saddlecast import schedules, spectra
from saddlecast._core.checks import choice, count, real, require_memory
from saddlecast._forecasting.problem.data import Gaussian, gaussians_in
from saddlecast._forecasting.problem.problem import Problem
from saddlecast._io.storage import check_version
from saddlecast.losses import Huber
from saddlecast.optimizers import named_optimizer

from .study import DEFAULT_HORIZON, Study
from .sweep.grid import SETTINGS

_FORMAT_VERSION = 2  # Version 1 has neither `training_radius` nor `clean_share`.
_CLOCKS = {"horizon": "times", "times": "times", "steps": "steps"}
_ATTACK = ("training_radius", "clean_share")
_TRAINING = ("norm", "budgets", "optimizer", "momentum", "weight_decay", "shuffle")
_KEYS = (
    "version",
    "title",
    "dimension",
    "classes",
    "loss",
    "teacher",
    "start",
    "runs",
    "seed",
    *_ATTACK,
    *_TRAINING,
    *SETTINGS,
    *_CLOCKS,
)
_DEFAULTS = {"learning_rate": "auto", "ridge": 0.0, "noise_std": 0.0, "batch_size": 1}


Keys = dict[str, Any]
"""What a file, or a table in it, holds. Its values are not yet checked."""

Kinds = dict[str, Callable[..., object]]


def _scaled(values: object, scale: float) -> object:
    if scale == 1:
        return values
    if not isinstance(values, np.ndarray):
        raise ValueError("At an infinite dimension, scale must be 1.")
    return real("scale", scale) * values


# Each kind of spectrum or vector, as a function of the dimension and of the keys that it takes.
_SPECTRA: Kinds = {
    "identity": lambda d, scale=1: _scaled(spectra.power_law(d, 0), scale),
    "power-law": lambda d, alpha, scale=1: _scaled(spectra.power_law(d, alpha), scale),
    "spread": lambda d, s, scale=1: _scaled(spectra.spread(d, s), scale),
}
_VECTORS: Kinds = {
    "uniform": lambda d, scale=1: _scaled(spectra.power_law_teacher(d, 0, 0), scale),
    "power-law": lambda d, alpha, beta, scale=1: _scaled(spectra.power_law_teacher(d, alpha, beta), scale),
    "random": lambda d, seed, norm=1: spectra.random_vector(d, norm=norm, seed=count("seed", seed, low=0)),
}
_LOSSES: Kinds = {"huber": lambda d, threshold: Huber(threshold)}


def study_of_experiment(path: Path, *, grid: Keys, when: Keys, **overrides: object) -> Study:
    """The file's study. `grid`, `when` and any other of its keys that are given here take the place of the file's."""
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig")) | overrides | grid
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid TOML: {error}.") from None
    check_version(path, "experiment", content.get("version", 1), _FORMAT_VERSION)
    try:
        return _study(content, when, path.name)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from None


def _study(content: Keys, when: Keys, name: str) -> Study:
    _check_keys("the file", content, _KEYS, required=("classes", "radius"))
    problem = _problem(content)
    clocks = [key for key in _CLOCKS if key in content]
    if len(clocks) > 1:
        raise ValueError(f"Give only one of {' and '.join(clocks)}.")
    swept = [*SETTINGS, *(key for key in _ATTACK if key in content)]
    return Study(
        title=str(content.get("title", name)),
        problem=problem,
        grid={key: _values(key, content.get(key, _DEFAULTS.get(key))) for key in swept},
        when=when or {_CLOCKS[key]: content[key] for key in clocks} or {"times": DEFAULT_HORIZON},
        runs=content.get("runs"),
        seed=content.get("seed", 0),
        optimizer=named_optimizer(content.get("optimizer"), content.get("momentum"), content.get("weight_decay")),
        shuffle=content.get("shuffle", False),
        facts={"Data": f"{name}: {_description(problem)}."},
    )


def _problem(content: Keys) -> Problem:
    """With none of the settings that a grid can vary."""
    d = content.get("dimension")
    d = d if d in (None, math.inf) else count("dimension", d)
    if isinstance(d, int):  # Measured: a forecast takes 1.1 GB at d = 10⁷.
        require_memory(f"A forecast in {d:,} dimensions", 100 * d, "For a power law, write dimension = inf.")
    if not isinstance(content["classes"], list):
        raise TypeError("Write each class under its own heading [[classes]], with two pairs of brackets.")
    problem = Problem(
        [_gaussian(one, d) for one in content["classes"]],
        radius=0.0,
        loss=_made("loss", content.get("loss", "squared"), _LOSSES, 0),
        teacher=_made("teacher", content.get("teacher"), _VECTORS, d),
        start=_made("start", content.get("start"), _VECTORS, d),
        norm=content.get("norm", "l2"),
        budgets=content.get("budgets"),
    )
    if d not in (None, problem.dimension):
        raise ValueError(f"dimension is {d}, but the covariance has {problem.dimension} dimensions.")
    return problem


def _values(key: str, given: object) -> list[object]:
    """A setting's one value or several, where a table describes a schedule."""
    values = given if isinstance(given, list) else [given]
    if key not in ("learning_rate", "training_radius"):
        return values
    return [schedules._from_json(value) if isinstance(value, dict) else value for value in values]


def _description(problem: Problem) -> str:
    classes = len(gaussians_in(problem.data))
    kind = "One Gaussian" if classes == 1 else f"A mixture of {classes} Gaussians"
    dimension = "infinitely many" if problem.dimension == math.inf else f"{problem.dimension:,}"
    return f"{kind} in {dimension} dimensions"


def _gaussian(content: Keys, d: float | None) -> Gaussian:
    _check_keys("a class", content, ("covariance", "mean", "weight", "label"), required=("covariance",))
    return Gaussian(
        _made("covariance", content["covariance"], _SPECTRA, d),
        mean=_made("mean", content.get("mean"), _VECTORS, d),
        weight=content.get("weight", 1.0),
        label=content.get("label"),
    )


def _made(name: str, value: object, kinds: Kinds, d: float | None) -> Any:
    """What a table with a `kind` describes. Any other value stands for itself."""
    if not isinstance(value, dict):
        return value
    make = kinds[choice(f"kind of {name}", value.get("kind"), kinds)]
    _, *parameters = inspect.signature(make).parameters.values()
    required = [one.name for one in parameters if one.default is one.empty]
    _check_keys(name, value, ["kind", *(one.name for one in parameters)], required=required)
    if d is None:
        raise ValueError(f"{name} is of the kind {value['kind']!r}, so the file needs the key 'dimension'.")
    return make(d, **{key: setting for key, setting in value.items() if key != "kind"})


def _check_keys(where: str, content: object, known: Collection[str], *, required: Collection[str]) -> None:
    if not isinstance(content, dict):
        raise TypeError(f"Expected keys and values for {where}, not {content!r}.")
    for key in content:
        if key not in known and key in _KEYS:
            raise ValueError(f"{key!r} is not a key of {where}. Move it above the first heading.")
        choice(f"key in {where}:", key, known)
    for key in required:
        if key not in content:
            raise ValueError(f"The key {key!r} is missing from {where}.")
