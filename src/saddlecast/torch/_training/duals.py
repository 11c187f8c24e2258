"""The dual weights of Smoothed-GDA: for each image, a point of the simplex over the classes that it was attacked to."""

from collections.abc import Mapping

import torch
from torch import Tensor

from saddlecast.torch import _distributed

from .optimizer import project_simplex


class ImageWeights:
    """Each image's weights t, which climb to P(t + α·F) at every visit. `rate` is α.

    Row i lists the classes on which image i has weight, and that weight: far smaller than a row of all classes.
    """

    def __init__(self, rate: float) -> None:
        self._rate = rate
        self._classes = torch.zeros(0, 0, dtype=torch.int32)
        self._weights = torch.zeros(0, 0)

    @torch.inference_mode(False)  # The weights outlive the call, and are changed in place.
    def ascend(self, losses: Tensor, classes: Tensor, positions: Tensor | None) -> Tensor:
        """Take the dual step, given the loss F for each image and class. Without positions nothing is remembered."""
        ascent = self._rate * losses.detach().float().cpu()
        if positions is None:
            return project_simplex(ascent)
        classes = classes.int().cpu()
        self._reserve(positions, classes.shape[1])
        # An image that is new has no weight anywhere, which the projection treats just as it does uniform weights.
        is_same_class = classes[:, :, None] == self._classes[positions, None, :]
        before = (is_same_class * self._weights[positions, None, :]).sum(2)
        weights = project_simplex(before + ascent)
        finite = weights.isfinite().all(1)  # An overflow, which a gradient scaler survives, must leave no trace.
        self._remember(positions[finite], classes[finite], weights[finite])
        return weights

    def state_dict(self) -> dict[str, Tensor]:
        return {"classes": self._classes.clone(), "weights": self._weights.clone()}

    @torch.inference_mode(False)
    def load_state_dict(self, state_dict: Mapping[str, Tensor]) -> None:
        if state_dict.keys() != {"classes", "weights"}:
            raise ValueError(f"A RobustLoss's state holds classes and weights, not {sorted(state_dict)}.")
        self._classes = state_dict["classes"].to("cpu", copy=True)
        self._weights = state_dict["weights"].to("cpu", copy=True)

    def _remember(self, positions: Tensor, classes: Tensor, weights: Tensor) -> None:
        """Store the new weights of every process, since any process may get any image next."""
        for their_positions, their_classes, their_weights in _distributed.all_gather((positions, classes, weights)):
            self._reserve(their_positions, classes.shape[1])
            self._classes[their_positions] = their_classes
            self._weights[their_positions] = their_weights

    def _reserve(self, positions: Tensor, width: int) -> None:
        """Grow the tables to the next power of two that holds these positions."""
        capacity = len(self._weights)
        if capacity and self._weights.shape[1] != width:
            raise ValueError(f"The saved weights are for {self._weights.shape[1] - 1} targets, not {width - 1}.")
        if len(positions) and positions.max() >= capacity:
            extra = 2 ** int(positions.max()).bit_length() - capacity
            self._classes = torch.cat([self._classes.view(capacity, width), self._classes.new_zeros(extra, width)])
            self._weights = torch.cat([self._weights.view(capacity, width), self._weights.new_zeros(extra, width)])
