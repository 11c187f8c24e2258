"""AutoAttack (Croce and Hein, 2020) through the `pyautoattack` package, kept from disturbing the caller."""

import importlib.util

from torch import Tensor

from saddlecast.torch._batches import borrowed_generators
from saddlecast.torch._threat import Threat
from saddlecast.torch._victim import Victim

SUITES = {"apgd": ["apgd-ce", "apgd-t"], "autoattack": ["apgd-ce", "apgd-t", "fab-t", "square"]}


def require_autoattack(threat: Threat) -> None:
    """Refuse now what would fail after the other attacks had run."""
    if importlib.util.find_spec("pyautoattack") is None:
        raise ValueError("The attacks 'apgd' and 'autoattack' need another package: pip install pyautoattack")
    if threat.bounds is None:
        raise ValueError("AutoAttack needs bounds on the pixels.")


def autoattack(
    victim: Victim, threat: Threat, images: Tensor, labels: Tensor, *, suite: str, classes: int, seed: int
) -> Tensor:
    """The images after the attacks of one of `SUITES`."""
    from pyautoattack import AutoAttack

    if suite == "autoattack" and images.ndim != 4:
        raise ValueError("'autoattack' needs images of shape (images, channels, height, width). 'apgd' takes any.")
    low, high = threat.limits
    shape = images.shape[1:]

    def restored(units: Tensor) -> Tensor:  # AutoAttack works on four axes, in [0, 1].
        return (low + (high - low) * units).reshape(-1, *shape)

    # The targeted loss divides by the gap down to the fourth logit, and the untargeted one to the third.
    stand_in = {2: [], 3: ["apgd-dlr"]}.get(classes, ["apgd-t"])
    names = [each for name in SUITES[suite] for each in (stand_in if name == "apgd-t" else [name])]
    adversary = AutoAttack(
        lambda units: victim.forward(restored(units)).float(),
        attacks=names,
        device=images.device,
        eps=threat.radius / (high - low),
        norm={"linf": "Linf", "l2": "L2"}[threat.norm],
        seed=seed,
        version="custom",
    )
    adversary.apgd.n_restarts = 1  # As in its standard version.
    adversary.apgd_targeted.n_target_classes = adversary.fab.n_target_classes = min(9, classes - 1)
    units = ((images - low) / (high - low)).float()
    trainable = [parameter for parameter in victim.model.parameters() if parameter.requires_grad]
    try:
        for parameter in trainable:  # FAB calls `backward`, which would add to the weights' gradients.
            parameter.requires_grad_(False)
        with borrowed_generators(images.device):  # It seeds the global generator.
            attacked, _ = adversary.run_standard_evaluation(
                units if units.ndim == 4 else units.reshape(len(units), 1, 1, -1), labels, batch_size=len(units)
            )
    finally:
        for parameter in trainable:
            parameter.requires_grad_(True)
    return restored(attacked.detach()).to(images.dtype)
