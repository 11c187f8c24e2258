"""`Criterion`: all of a problem but its data."""

from dataclasses import dataclass, replace

from saddlecast._core.checks import Array
from saddlecast._norms import Norm
from saddlecast.losses import Loss, Softmax, Supervision, UserFunction, supervision

from .training_radius import TrainingRadius


@dataclass(frozen=True, kw_only=True, eq=False)
class Criterion:
    """The loss, the attack and the ridge, by which weights are trained and judged, and how a teacher makes targets.

    It is checked already, so a variant is just `dataclasses.replace` of it.
    """

    loss: Loss | Softmax
    outputs: int  # The scores of a sample: one, or under softmax one for each class.
    classifies: bool  # Whether the targets are class labels, so that an accuracy has a meaning.
    norm: Norm
    radius: float  # At which weights are judged.
    training_radius: TrainingRadius
    clean_share: float  # Of the training loss.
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

    @property
    def trains_as_measured(self) -> bool:
        """Whether training minimises the very objective that the curves report."""
        return self.training_radius.constant == self.radius and not (self.clean_share and self.radius)

    def require_training_as_measured(self, what: str) -> None:
        if not self.trains_as_measured:
            raise ValueError(
                f"{what} is for training at the radius itself, with no clean share. "
                "Leave out training_radius and clean_share, or use forecast with its default method."
            )

    def at_end_of_training(self) -> "Criterion":
        """The one that both trains and judges at the final training radius."""
        final = self.training_radius.final
        return replace(self, radius=final, training_radius=replace(self.training_radius, schedule=final))

    def supervision(self, *, training: bool = False) -> Supervision:
        """The loss and the targets as kernels take them. It holds addresses, which are good in this process only."""
        return supervision(
            self.scalar_loss,
            soft=self.has_teacher,
            link=self.link,
            noise_std=self.noise_std,
            clean_share=self.clean_share if training else 0.0,
        )
