"""The settings of the named recipes, for each standard data set."""

from typing import Any

Settings = dict[str, Any]
"""Keyword arguments of `Recipe`."""

PLAIN: Settings = {
    "method": "smoothed-gda",
    "batch_size": 50,
    "learning_rate": 2e-3,
    "scale_rates": False,
    "schedule": "triangle",
    "ramp": 0.3,
    "overshoot": 1.0,
    "attack_steps": 5,
}
"""Smoothed-GDA with one rate for every layer. Each named recipe says how it differs from this."""

# Cited: for MNIST and CIFAR-10, the radii, epochs and attacks of "paper" are from the appendix of Zhang, Xiao, Sun and
# Luo (2020), as are the defaults of p, β and α. "quick" is tuned for short runs on a CPU.
_PAPER = PLAIN | {
    "batch_size": 64,
    "betas": (0.9, 0.999),
    "targets": None,
    "random_start": False,
    "ramp": 0,
    "precision": "float32",
}
_PAPER_GREY = _PAPER | {"epochs": 100, "attack_steps": 40, "step_size": 0.01, "learning_rate": 5e-4, "schedule": "drop"}
_PAPER_COLOUR = _PAPER | {"epochs": 30, "attack_steps": 10, "step_size": 0.007, "learning_rate": 1e-3}
_QUICK_GREY = PLAIN | {"epochs": 2, "batch_size": 32, "learning_rate": 4e-3, "overshoot": 1.2, "targets": 1}
_QUICK_COLOUR = PLAIN | {"epochs": 2, "targets": 1, "attack_steps": 2}

# Tuned on held-out training images: "fast" on MNIST and on CIFAR-10, and "certified" on MNIST alone.
_STRIDED = PLAIN | {"scale_rates": True, "schedule": "trapezoid", "validations": 5, "batch_size": 64}
_FAST_GREY = _STRIDED | {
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
NAMED: dict[str, dict[str, Settings]] = {
    "mnist": {
        "fast": _FAST_GREY | {"radius": 0.3},
        "certified": _CERTIFIED | {"radius": 0.3},
        "quick": _QUICK_GREY | {"radius": 0.3},
        "paper": _PAPER_GREY | {"radius": 0.4},
    },
    "fashion-mnist": {
        "fast": _FAST_GREY | {"radius": 0.1},
        "certified": _CERTIFIED | {"radius": 0.1},
        "quick": _QUICK_GREY | {"radius": 0.1},
        "paper": _PAPER_GREY | {"radius": 0.1},
    },
    "cifar10": {
        "fast": _FAST_COLOUR | {"radius": 8 / 255, "augment": True},
        "certified": _CERTIFIED | {"radius": 8 / 255, "augment": True},
        "quick": _QUICK_COLOUR | {"radius": 0.031, "augment": True},
        "paper": _PAPER_COLOUR | {"radius": 0.031, "augment": True},
    },
}
