"""The optimizers that commands and experiment files know by name."""

import dataclasses
from typing import Any

from saddlecast._core.checks import choice

from ._adam import Adam, AdamW
from ._optimizer import Optimizer
from ._sgd import SGD

OPTIMIZERS: dict[str, Optimizer] = {
    "sgd": SGD(),
    "nesterov": SGD(momentum=0.9, nesterov=True),
    "adam": Adam(),
    "adamw": AdamW(),
}


def named_optimizer(name: str | None, momentum: float | None, weight_decay: float | None) -> Optimizer | None:
    """None if nothing is given. Otherwise the default is SGD, and Adam's momentum is its first beta."""
    if name is None and momentum is None and weight_decay is None:
        return None
    optimizer = OPTIMIZERS[choice("optimizer", "sgd" if name is None else name, OPTIMIZERS)]
    changes: dict[str, Any] = {} if weight_decay is None else {"weight_decay": weight_decay}
    if momentum is not None:
        changes |= {"betas": (momentum, optimizer.betas[1])} if hasattr(optimizer, "betas") else {"momentum": momentum}
    return dataclasses.replace(optimizer, **changes)
