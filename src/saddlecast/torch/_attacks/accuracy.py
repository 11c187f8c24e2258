"""The result of an evaluation: accuracies over all images and for each class, and some attacks that succeeded."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv
from torch import Tensor

from saddlecast._core.outcome import Status
from saddlecast._io.storage import PathLike
from saddlecast.torch._threat import Bounds, Radius, radius_text

_EXAMPLES = 8  # Heuristic: one row of a report.


class ClassAccuracy(NamedTuple):
    """The figures for the images of one class."""

    images: int
    clean_accuracy: float
    robust_accuracy: float


class Example(NamedTuple):
    """An image that was classified as its `label`, and an attacked copy that got the class `prediction`."""

    image: Tensor
    attacked: Tensor
    label: int
    prediction: int


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """Accuracy under attack. An attack may miss an adversarial example, so each accuracy is an upper bound.

    Attributes:
        radius: The attack's ε: a number, or nested tuples if each channel or feature has its own.
        norm: Its norm.
        accuracies: The share of images classified correctly: `"clean"`, and then under each attack that ran.
        robust: For each image, whether it was classified correctly when clean, under every attack, and under noise.
        warnings: Reasons to doubt the figures, such as signs of masked gradients.
        status: Always `"ok"`: an evaluation that cannot finish raises.
        labels: Each image's true class.
        correct: For each image, whether it was classified correctly when clean.
        class_names: The name of each of the model's classes, if they are known.
        examples: Up to eight attacks that succeeded, spread over the classes. Each has `image`, `attacked`, `label`
            and `prediction`.
        bounds: The range of a pixel that the attacks kept to.
    """

    radius: Radius
    norm: str
    accuracies: dict[str, float]
    robust: NDArray[np.bool_]
    warnings: tuple[str, ...]
    status: Status = Status.OK
    labels: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    correct: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(0, np.bool_))
    class_names: tuple[str, ...] | None = None
    examples: tuple[Example, ...] = ()
    bounds: Bounds = None

    @property
    def clean_accuracy(self) -> float:
        """The accuracy with no attack."""
        return self.accuracies["clean"]

    @property
    def robust_accuracy(self) -> float:
        """The accuracy under the worst attack for each image."""
        return float(self.robust.mean())

    @property
    def by_class(self) -> dict[str | int, ClassAccuracy]:
        """`images`, `clean_accuracy` and `robust_accuracy` for each class that has images, by name or else by label."""
        sizes, correct, robust = (np.bincount(self.labels, flags) for flags in (None, self.correct, self.robust))
        return {
            self.class_name(label): ClassAccuracy(size, float(correct[label] / size), float(robust[label] / size))
            for label, size in enumerate(sizes.tolist())
            if size
        }

    @property
    def worst_class(self) -> str | int:
        """The key in `by_class` of the class with the lowest robust accuracy."""
        return min(self.by_class.items(), key=lambda item: item[1].robust_accuracy)[0]

    @property
    def confidence_interval(self) -> tuple[float, float]:
        """Clopper and Pearson's 95% interval for `robust_accuracy`. It covers the choice of images, not of attacks."""
        robust = int(self.robust.sum())
        failed = len(self.robust) - robust
        low = float(betaincinv(robust, failed + 1, 0.025)) if robust else 0.0
        high = float(betaincinv(robust + 1, failed, 0.975)) if failed else 1.0
        return low, high

    @property
    def success(self) -> bool:
        """Whether every attack ran to its end."""
        return self.status.success

    @property
    def message(self) -> str:
        """The result in a sentence."""
        low, high = self.confidence_interval
        return (
            f"On {len(self.robust):,} images: {self.clean_accuracy:.1%} clean, and {self.robust_accuracy:.1%} robust "
            f"(95% interval {low:.1%} to {high:.1%}) at {self.norm} radius {radius_text(self.radius)}."
        )

    def class_name(self, label: int) -> str | int:
        """The name of a class if it is known, and else its label."""
        return self.class_names[label] if self.class_names else label

    def save(self, folder: PathLike) -> None:
        """Write `report.html` and `evaluation.json`. For proofs and other radii in them too, call `report`."""
        from saddlecast.torch._reports.findings import NetworkFindings
        from saddlecast.torch._reports.page import NetworkReport

        NetworkReport(NetworkFindings.of_attacks(self)).save(folder)

    def __repr__(self) -> str:
        warnings = f" {len(self.warnings)} warning(s)." if self.warnings else ""
        return f"<Evaluation: {self.message}{warnings}>"


def add_examples(examples: list[Example], images: Tensor, attacked: Tensor, labels: Tensor, answers: Tensor) -> None:
    """Keep a few of these successful attacks, spread as evenly over the classes as those seen so far allow."""
    for row, label in enumerate(labels.tolist()):
        if len(examples) == _EXAMPLES:
            counts = Counter(example.label for example in examples)
            commonest, most = counts.most_common(1)[0]
            if counts[label] + 1 >= most:
                continue
            del examples[max(place for place, example in enumerate(examples) if example.label == commonest)]
        image, changed = (batch[row].to("cpu", copy=True) for batch in (images, attacked))
        examples.append(Example(image, changed, label, int(answers[row])))
