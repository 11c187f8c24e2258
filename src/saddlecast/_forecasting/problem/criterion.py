"""`Criterion`: all of a problem but its data."""

from dataclasses import dataclass

from saddlecast._core.checks import Array
from saddlecast._norms import Norm
from saddlecast.losses import Loss, Softmax, Supervision, UserFunction, supervision


@dataclass(frozen=True, kw_only=True, eq=False)
class Criterion:
    """The loss, the attack and the ridge, by which weights are trained and judged, and how a teacher makes targets.

    It is checked already, so a variant is just `dataclasses.replace` of it.
    """

    loss: Loss | Softmax
    outputs: int  # The scores of a sample: one, or under softmax one for each class.
    classifies: bool  # Whether the targets are class labels, so that an accuracy has a meaning.
    norm: Norm
    radius: float
    budgets: Array | None
    ridge: float
    has_teacher: bool
    link: UserFunction | None
    noise_std: float

    @property
    def isotropic(self) -> bool:
        """Whether the objective is the same in every orthonormal basis."""
        return self.norm.rotation_invariant and self.budgets is None

    @property
    def scalar_loss(self) -> Loss:
        """The loss, where it is known to take one score."""
        assert isinstance(self.loss, Loss)
        return self.loss

    def supervision(self) -> Supervision:
        """The loss and the targets as kernels take them. It holds addresses, which are good in this process only."""
        return supervision(self.scalar_loss, soft=self.has_teacher, link=self.link, noise_std=self.noise_std)
