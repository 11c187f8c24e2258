"""The worst of a few groups' mean losses, by gradient ascent on simplex weights."""

from typing import Any

import torch
from torch import Tensor

from saddlecast._core.checks import positive
from saddlecast.torch import _distributed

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

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore what `state_dict` returned."""
        self.weights, self._counts, self._losses = (state_dict[key].cpu() for key in ("weights", "counts", "losses"))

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


def checked_groups(groups: Any, images: int | None, name: str = "groups") -> Tensor:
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
