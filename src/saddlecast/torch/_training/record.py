"""What a training run did: its losses, its validations and how it ended."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._core.outcome import Status
from saddlecast._io.storage import PathLike, read_document, write_document

from .recipes import Recipe, as_settings, from_settings

if TYPE_CHECKING:
    from matplotlib.axes import Axes

RECORD = "training.json"
_VERSION = 3


class Validation(NamedTuple):
    """Accuracy on the held-out images after a step, clean and under PGD-20 at the recipe's radius."""

    step: int
    clean_accuracy: float
    pgd_accuracy: float


@dataclass(frozen=True, repr=False, eq=False)
class Training:
    """The record of a run.

    Attributes:
        recipe: Its settings.
        seed: The seed that repeats it.
        losses: For each step, the batch's mean cross-entropy on each image's worst attack, or its bound.
        validations: The checks on held-out images, in order.
        kept_step: The step whose weights the model now has.
        seconds: The time spent, over all resumptions.
        status: `"ok"`, `"stopped"` or `"diverged"`.
        message: The same in a sentence.
        scores: For each validation, the accuracy by which the weights are chosen. It is the PGD-20 accuracy, the
            certified one for `"ibp"`, or that under noise for `"noise"`. If the recipe trains for the worst class or
            group, it is that one's.
        group_weights: The last weight of each class or group, if the recipe trains for the worst.
    """

    recipe: Recipe
    seed: int
    losses: Array
    validations: tuple[Validation, ...]
    kept_step: int
    seconds: float
    status: Status
    message: str
    scores: tuple[float, ...] = ()
    group_weights: tuple[float, ...] = ()

    @property
    def success(self) -> bool:
        """Whether the run reached its last step."""
        return self.status.success

    def plot(self, ax: "Axes | None" = None, *, label: str | None = None) -> "Axes":
        """Draw the loss against the step. Pass the same axes to several runs to compare them."""
        from saddlecast._io.style import axes_or_new
        from saddlecast.torch._plots import draw_losses

        return draw_losses(axes_or_new(ax), self.losses, label or self.recipe.method)

    def __repr__(self) -> str:
        return f"<Training: {self.message}>"


def write_record(folder: Path, training: Training) -> None:
    """Store the record as JSON."""
    content = vars(training) | {
        "recipe": as_settings(training.recipe),
        "validations": [check._asdict() for check in training.validations],
        "losses": training.losses.tolist(),
    }
    write_document(folder / RECORD, "training", _VERSION, content)


def read_record(folder: PathLike) -> Training:
    """The record in a run's folder."""
    path = Path(folder) / RECORD
    if not path.is_file():
        raise FileNotFoundError(f"There is no {path}. Name the folder that a training run wrote.")
    stored = read_document(path, "training", _VERSION)
    try:
        stored["recipe"] = from_settings(stored["recipe"])
        stored["losses"] = np.array(stored["losses"], dtype=float)
        stored["validations"] = tuple(Validation(**check) for check in stored["validations"])
        stored["scores"] = tuple(stored.get("scores", (check.pgd_accuracy for check in stored["validations"])))
        stored["group_weights"] = tuple(stored.get("group_weights", ()))
        stored["status"] = Status(stored["status"])
        return Training(**{field.name: stored[field.name] for field in fields(Training)})
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {error!r}.") from None
