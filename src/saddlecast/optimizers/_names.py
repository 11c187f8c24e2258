"""The optimizers that commands and experiment files know by name."""

import dataclasses

from saddlecast._core.checks import choice

from ._adam import Adam, AdamW
from ._optimizer import Optimizer
from ._sgd import SGD

OPTIMIZERS: dict[str, SGD | Adam] = {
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
    if weight_decay is not None:
        optimizer = dataclasses.replace(optimizer, weight_decay=weight_decay)
    if momentum is None:
        return optimizer
    if isinstance(optimizer, Adam):
        return dataclasses.replace(optimizer, betas=(momentum, optimizer.betas[1]))
    return dataclasses.replace(optimizer, momentum=momentum)
