"""The worst of a few groups' mean losses, by gradient ascent on simplex weights."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils.data import DataLoader, SequentialSampler

from saddlecast._core.checks import positive
from saddlecast.torch import _distributed
from saddlecast.torch._data.samples import Batch, Data, in_batches

from .optimizer import project_simplex

_MOST_GROUPS = 100_000  # More than that are surely identifiers.


class WorstGroup:
    """Turns a loss for each image into Σ_g q_g·F_g, where F_g is the mean loss of group g, for use in your own loop.

    Every call first moves the weights to P(q + α·F), the dual step of Zhang, Xiao, Sun and Luo (2020), so they climb
    towards the groups that do worst. They start out equal, whatever the sizes of the groups. A batch need not hold
    every group: one that is absent keeps its last F_g, and an image counts q_g over its group's share of those so far.

    Args:
        rate: α.

    Attributes:
        weights: q, indexed by group.

    Examples:
        >>> worst = WorstGroup(rate=0.1)
        >>> worst(torch.tensor([1.0, 1.0, 3.0]), torch.tensor([0, 0, 1]))
        tensor(2.2000)
        >>> worst.weights
        tensor([0.4000, 0.6000], dtype=torch.float64)
    """

    def __init__(self, *, rate: float = 1e-3) -> None:
        self._rate = positive("rate", rate)
        self.weights = self._counts = self._losses = torch.zeros(0, dtype=torch.float64)

    def __call__(self, losses: Tensor, groups: Tensor) -> Tensor:
        """The weighted loss of a batch, given each image's loss and group. Processes share the weights."""
        if losses.ndim != 1:
            raise ValueError(f"losses must hold one loss for each image, but their shape is {tuple(losses.shape)}.")
        groups = checked_groups(groups, len(losses))
        shards = _distributed.all_gather((losses.detach().cpu().double(), groups))
        all_losses, all_groups = map(torch.cat, zip(*shards, strict=True))
        if not all_losses.isfinite().all():  # An overflow, which a gradient scaler survives, must leave no trace.
            return losses.mean()
        self._ascend(all_losses, all_groups)
        return ((self.weights * self._counts.sum() / self._counts)[groups].to(losses) * losses).mean()

    def state_dict(self) -> dict[str, Tensor]:
        """Each group's weight, images so far, and last mean loss."""
        return {"weights": self.weights, "counts": self._counts, "losses": self._losses}

    def load_state_dict(self, state_dict: Mapping[str, Tensor]) -> None:
        """Restore what `state_dict` returned."""
        self.weights = state_dict["weights"].cpu()
        self._counts = state_dict["counts"].cpu()
        self._losses = state_dict["losses"].cpu()

    def _ascend(self, losses: Tensor, groups: Tensor) -> None:
        counts = groups.bincount(minlength=len(self.weights))
        weights, before, last = (
            torch.cat([old, old.new_zeros(len(counts) - len(old))]) for old in self.state_dict().values()
        )
        self._counts = before + counts
        self._losses = torch.where(counts > 0, groups.bincount(losses, len(counts)) / counts, last)
        seen = self._counts > 0
        new = seen & (before == 0)
        start = torch.where(new, 1.0, weights * (before > 0).sum()) / seen.sum()  # A new group gets an equal share.
        self.weights = project_simplex((start + self._rate * self._losses).where(seen, -torch.inf))


@dataclass(frozen=True)
class Memberships:
    """Whose worst a run trains for, and the user's own groups of the training images and of the held-out ones."""

    worst: str | None
    training: Tensor | None = None
    validation: Tensor | None = None

    def of(self, batch: Batch) -> Tensor | None:
        """The group of each image in a training batch, or `None` if the run trains for the average."""
        if self.training is None:
            return batch.labels if self.worst == "class" else None
        positions = batch.positions
        if positions is None or not 0 <= min(positions) <= max(positions) < len(self.training):
            raise ValueError(
                "With groups, each image's position must be known. Give each batch of a stream a third item that holds "
                "them. A DataLoader's collate_fn must keep every sample, in order."
            )
        return self.training[positions]


def memberships(
    worst: str | None, groups: ArrayLike | None, images: int | None, validation: Data | None, held: ArrayLike | None
) -> Memberships:
    """Check the `groups` of that many training images, and those of the `held`-out ones."""
    if (worst == "group") != (groups is not None):
        raise ValueError("groups and Recipe(worst='group') go together: give both, or neither.")
    if (groups is not None and validation is not None) != (held is not None):
        raise ValueError("Give validation_groups when, and only when, you give both groups and validation.")
    if groups is None:
        return Memberships(worst)
    training = checked_groups(groups, images)
    if validation is None or held is None:
        return Memberships(worst, training)
    if isinstance(validation, DataLoader) and type(validation.sampler) is not SequentialSampler:
        raise ValueError("validation_groups are matched by order, so the validation loader must not shuffle or sample.")
    held_images = sum(len(labels) for _, labels in in_batches(validation, 1024))
    return Memberships(worst, training, checked_groups(held, held_images, "validation_groups"))


def checked_groups(groups: ArrayLike | Tensor, images: int | None, name: str = "groups") -> Tensor:
    """A group, counted from 0, for each image."""
    try:
        groups = torch.as_tensor(groups).cpu()
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be whole numbers. Number names with np.unique(return_inverse=True).") from None
    if groups.ndim != 1 or not len(groups) or images not in (None, len(groups)):
        raise ValueError(
            f"{name} must hold one group for each of the {images} images, not shape {tuple(groups.shape)}."
        )
    if groups.is_floating_point() or groups.min() < 0 or groups.max() >= _MOST_GROUPS:
        raise ValueError(f"{name} must be whole numbers from 0, and below {_MOST_GROUPS:,}.")
    return groups.long()
