"""A problem's targets as the numbers that a loss takes: amounts, the labels −1 and +1, or 1, 2, 3… under softmax."""

from typing import TYPE_CHECKING

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._core.phrases import listing, plural
from saddlecast.losses import UserFunction

from .data import Data, Gaussian, Samples, gaussians_in

if TYPE_CHECKING:
    from .problem import Problem

Label = float | str

_MOST_CLASSES = 500  # The attack has a term for every pair of classes.


def class_labels(data: Data) -> list[Label]:
    """Under softmax, the distinct labels in order."""
    labels: list[Label]
    if isinstance(data, Samples):
        labels = _labels_of_samples(data)
    else:
        gaussians = gaussians_in(data)
        if len({one.label is None for one in gaussians}) > 1:
            raise ValueError("Under the softmax loss, give every Gaussian a label, or none of them.")
        labels = [*sorted(set(_labels_or_places(gaussians)))]
    if not 2 <= len(labels) <= _MOST_CLASSES:
        raise ValueError(f"The softmax loss takes 2 to {_MOST_CLASSES} classes, and there are {len(labels):,}.")
    return labels


def numeric_targets(problem: "Problem", samples: Samples) -> Array:
    """The target of each of the problem's training or held-out rows. Labels count in their sorted order."""
    training = problem.data
    assert isinstance(training, Samples)
    if not problem.loss._needs_labels and training.targets.dtype.kind == samples.targets.dtype.kind == "f":
        return samples.targets.copy()
    labels = np.unique(training.targets).tolist()
    if len(labels) != 2 and not problem.classes:
        need = f"The {problem.loss.name} loss needs" if problem.loss._needs_labels else "Targets that are text must be"
        raise ValueError(
            f"{need} two class labels, but targets has {plural(len(labels), 'distinct value')}: "
            f"{listing(labels, 4)}. Use loss='softmax' for more classes, or a regression loss on numbers."
        )
    unknown = set(np.unique(samples.targets).tolist()) - set(labels)
    if unknown:
        raise ValueError(
            f"validation has the label {min(unknown)!r}, but the training labels are {listing(labels)}. "
            "Drop those rows, or train on some of them."
        )
    places = np.searchsorted(labels, samples.targets).astype(np.float64)
    return places + 1 if problem.classes else 2.0 * places - 1


def gaussian_targets(problem: "Problem") -> Array:
    """The target of each Gaussian, or 0 where the teacher gives it."""
    gaussians = gaussians_in(problem.data)
    if problem.classes:
        return np.array([problem.classes.index(label) + 1.0 for label in _labels_or_places(gaussians)])
    return np.array([one.label or 0.0 for one in gaussians])


def check_targets(problem: "Problem", link: UserFunction | None) -> bool:
    """Check that typical targets suit the loss, and say whether they are all class labels."""
    if problem.classes:
        return True
    if isinstance(problem.data, Samples):
        targets = numeric_targets(problem, problem.data)
    elif problem.teacher is None:
        targets = gaussian_targets(problem)
    else:
        targets = _typical_targets_of_teacher(link, problem.noise_std)
    are_labels = bool(np.all(np.abs(targets) == 1))
    if problem.loss._needs_labels and not are_labels:
        raise ValueError(
            f"The {problem.loss.name} loss needs targets of +1 and -1, and this teacher gives other numbers. "
            "Label the Gaussians, use a link that returns ±1, or write a loss for soft labels with losses.Custom."
        )
    problem.loss._check_against(targets)
    return are_labels


def class_id_warning(targets: Array) -> str | None:
    """A few consecutive whole numbers from 0 or 1, each on several rows, are more likely classes than amounts."""
    values = np.unique(targets)
    few = 2 <= values.size <= targets.size / 5
    if not (few and values[0] in (0, 1) and np.all(np.diff(values) == 1)):
        return None
    loss = "logistic" if values.size == 2 else "softmax"
    return (
        f"The targets are the whole numbers {values[0]:g} to {values[-1]:g}, which look like class ids, and the "
        f"default loss treats them as amounts. Give loss={loss!r}, or loss='squared' if they are amounts."
    )


def _labels_of_samples(samples: Samples) -> list[Label]:
    labels = np.unique(samples.targets).tolist()
    if samples.targets.dtype.kind != "f":
        return labels
    if any(label != round(label) for label in labels):
        raise ValueError("The softmax loss needs class labels, and targets has fractions. Use a regression loss.")
    return [round(label) for label in labels]


def _labels_or_places(gaussians: tuple[Gaussian, ...]) -> list[float]:
    """Under softmax, a Gaussian without a label is a class of its own, named by its place."""
    return [place if one.label is None else one.label for place, one in enumerate(gaussians)]


def _typical_targets_of_teacher(link: UserFunction | None, noise_std: float) -> Array:
    scores = np.linspace(-2.1, 2.3, 9)
    noises = noise_std * np.array([-1.3, 0.1, 0.9])
    target_of = link or np.add
    targets = np.array([target_of(score, noise) for score in scores for noise in noises])
    if not np.isfinite(targets).all():
        raise ValueError("link must give a finite target for every score, and it gave NaN or infinity.")
    return targets
