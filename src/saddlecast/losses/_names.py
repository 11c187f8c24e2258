"""The losses that go by name. A new one is a file in this folder, and an entry here."""

from saddlecast._core.checks import choice

from ._absolute import Absolute
from ._hinge import Hinge
from ._huber import Huber
from ._logistic import Logistic
from ._loss import Loss
from ._softmax import Softmax
from ._squared import Squared

LOSSES: dict[str, Loss | Softmax] = {
    loss.name: loss for loss in (Squared(), Huber(), Absolute(), Logistic(), Hinge(), Softmax())
}


def as_loss(loss: object) -> Loss | Softmax:
    """The loss that a user named or gave."""
    if isinstance(loss, Loss | Softmax):
        return loss
    if not isinstance(loss, str):
        raise TypeError(f"loss must be a name or an object from saddlecast.losses, such as Custom, not {loss!r}.")
    return LOSSES[choice("loss", loss, LOSSES)]
