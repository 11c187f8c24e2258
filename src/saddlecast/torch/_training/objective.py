"""The robust training loss: the loss after an attack, the worst of several attacks, or a bound on every attack."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from saddlecast._core.checks import choice, count, positive, real
from saddlecast.torch import _distributed
from saddlecast.torch._attacks.ascent import Attacker, CleanBatch, step_sizes, top_wrong_classes
from saddlecast.torch._data.samples import checked_pair
from saddlecast.torch._model import Classifier
from saddlecast.torch._norms import NORMS
from saddlecast.torch._threat import Bounds, Radius, ThreatModel
from saddlecast.torch._verification.propagation import bound_logits, margin_bounds, require_box

from .optimizer import project_simplex

METHODS = ("smoothed-gda", "hard-max", "pgd", "fgsm", "ibp")


class RobustLoss:
    """Attacks a batch and returns the loss to descend, for use in your own training loop.

    With `method="smoothed-gda"` the loss of an image is Σⱼ tⱼ·Fⱼ, where Fⱼ is the cross-entropy after an attack towards
    class j, and the true class's entry is the clean image. Each image keeps its own weights t on the simplex. Every
    visit first moves them to P(t + α·F), at the current network. `"hard-max"` puts all the weight on the largest Fⱼ,
    and `"pgd"` is the cross-entropy after one untargeted attack. The sources are Zhang, Xiao, Sun and Luo (2020),
    Nouiehed and others (2019), and Madry and others (2018).

    `"fgsm"` is N-FGSM: one step of length ε from noise of twice that, with no projection. `"ibp"` attacks nothing: it
    is the cross-entropy of the worst logit differences that interval bounds allow, and trains a network for `certify`.

    Save `state_dict()` with the model and the optimizer: it holds the weights t.

    Pass the model's DistributedDataParallel wrapper, if it has one. `dual_rate` is α, and the attack's arguments are
    those of `attack_each_class`. Random starts come from PyTorch's global generator. A class that drops out of an
    image's `targets` loses its weight. With `reduction="none"` each image's loss is returned, as `WorstGroup` needs.

    Attributes:
        worst_loss: The last batch's mean of maxⱼ Fⱼ, which unlike the loss itself does not depend on t.
    """

    def __init__(
        self,
        model: nn.Module,
        *,
        radius: Radius,
        norm: str,
        bounds: Bounds = (0, 1),
        method: str = "smoothed-gda",
        targets: int | None = 2,
        steps: int = 5,
        step_size: float | None = None,
        random_start: bool = True,
        dual_rate: float = 0.5,
        reduction: str = "mean",
    ) -> None:
        self._threat = ThreatModel(radius, norm, bounds)
        self._model, self._classifier = model, Classifier(model, self._threat)
        self._method = choice("method", method, METHODS)
        if method == "ibp":
            require_box(self._threat)
        self._reduction = choice("reduction", reduction, ("mean", "none"))
        self._targets = None if targets is None else count("targets", targets)
        self._sizes = step_sizes(self._threat, steps, step_size)
        self._random_start = random_start
        self._dual_rate = positive("dual_rate", dual_rate)
        # Row i lists the classes on which image i has weight, and that weight: far smaller than a row of all classes.
        self._classes, self._weights = torch.zeros(0, 0, dtype=torch.int32), torch.zeros(0, 0)
        self.worst_loss = torch.tensor(torch.nan)

    def __call__(self, images: Tensor, labels: Tensor, indices: Tensor | None = None, *, ramp: float = 1.0) -> Tensor:
        """The batch's loss.

        Args:
            images: Shape (images, …), within the bounds.
            labels: The true classes, from 0.
            indices: Each image's position in the data set, which finds its weights from the last visit.
            ramp: The share of the radius, and of the step size, to use this time.
        """
        images, labels = checked_pair(images, labels)
        rows = None if indices is None else _checked_rows(indices, len(images))
        threat = replace(self._threat, radius=real("ramp", ramp, low=0, high=1) * self._threat.radius)
        with self._classifier.evaluating():
            # The clean logits choose the targets. Without targets they serve only to count the classes.
            targeted = self._method in ("smoothed-gda", "hard-max")
            batch = Attacker(self._classifier, self._threat).prepare(images, labels, None if targeted else 2)
            candidates, classes = self._candidates(batch, threat, ramp)
        true_labels = batch[1].repeat_interleave(classes.shape[1])
        if self._method == "ibp":
            bounds = bound_logits(self._classifier, self._model, batch[0], threat, sound=False)
            logits = -margin_bounds(bounds, true_labels)
        else:
            logits = self._classifier.forward(candidates.flatten(0, 1), wrapper=self._model)
        losses = cross_entropy(logits, true_labels.to(logits.device), reduction="none").view(classes.shape)
        self.worst_loss = losses.detach().amax(1).mean()
        if self._method == "smoothed-gda":
            with torch.inference_mode(False):  # The weights outlive the call, and are changed in place.
                weights = self._dual_step(losses.detach().float().cpu(), classes.int().cpu(), rows)
            losses = (weights.to(losses) * losses).sum(1)
        else:
            losses = losses.amax(1)
        return losses.mean() if self._reduction == "mean" else losses

    def state_dict(self) -> dict[str, Tensor]:
        """For each image so far, the classes of its last visit (the true one first) and their weights."""
        return {"classes": self._classes.clone(), "weights": self._weights.clone()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore what `state_dict` returned."""
        if state_dict.keys() != {"classes", "weights"}:
            raise ValueError(f"A RobustLoss's state holds classes and weights, not {sorted(state_dict)}.")
        with torch.inference_mode(False):
            self._classes, self._weights = (state_dict[name].to("cpu", copy=True) for name in ("classes", "weights"))

    def _candidates(self, batch: CleanBatch, threat: ThreatModel, ramp: float) -> tuple[Tensor, Tensor]:
        """Each image's candidates, shape (images, candidates, …), and the class that each stands for."""
        images, labels, logits = batch
        if self._method == "ibp":
            return images[:, None], labels[:, None]
        if self._method == "fgsm":
            noisy = _widened(threat, 2).sample(images, None) if self._random_start else images
            return Attacker(self._classifier, threat).ascend(noisy, labels, [threat.radius])[:, None], labels[:, None]
        sizes = [ramp * size for size in self._sizes if threat.radius]
        attack = partial(Attacker(self._classifier, threat).ascend, random_start=self._random_start)
        if self._method == "pgd":
            return attack(images, labels, sizes)[:, None], labels[:, None]
        targets = top_wrong_classes(logits, labels, self._targets)
        copies, true_labels = (tensor.repeat_interleave(targets.shape[1], dim=0) for tensor in (images, labels))
        attacked = attack(copies, true_labels, sizes, targets.flatten()).unflatten(0, targets.shape)
        return torch.cat([images[:, None], attacked], dim=1), torch.cat([labels[:, None], targets], dim=1)

    def _dual_step(self, losses: Tensor, classes: Tensor, rows: Tensor | None) -> Tensor:
        """Take the dual step for these images, and remember it."""
        if rows is None:
            self._classifier.warn_once(
                "Without indices, an image's weights start afresh at every visit. Give each batch a third item, "
                "the images' positions in the data set, or use a DataLoader over a data set that can be indexed."
            )
            return project_simplex(self._dual_rate * losses)
        self._reserve(rows, classes.shape[1])
        # An image that is new has no weight anywhere, which the projection treats just as it does uniform weights.
        same = classes[:, :, None] == self._classes[rows, None, :]
        weights = project_simplex((same * self._weights[rows, None, :]).sum(2) + self._dual_rate * losses)
        # Any process may get any image next. An overflow, which a gradient scaler survives, must leave no trace.
        finite = weights.isfinite().all(1)
        for seen, their_classes, their_weights in _distributed.all_gather(
            (rows[finite], classes[finite], weights[finite])
        ):
            self._reserve(seen, classes.shape[1])
            self._classes[seen], self._weights[seen] = their_classes, their_weights
        return weights

    def _reserve(self, rows: Tensor, width: int) -> None:
        capacity, required = len(self._weights), int(rows.max()) + 1 if len(rows) else 0
        if capacity and self._weights.shape[1] != width:
            raise ValueError(f"The saved weights are for {self._weights.shape[1] - 1} targets, not {width - 1}.")
        if required > capacity:
            extra = (1 << (required - 1).bit_length()) - capacity
            self._classes = torch.cat([self._classes.view(capacity, width), self._classes.new_zeros(extra, width)])
            self._weights = torch.cat([self._weights.view(capacity, width), self._weights.new_zeros(extra, width)])


def _widened(threat: ThreatModel, factor: float) -> ThreatModel:
    """The threat at a multiple of its radius, as far as the range of a pixel allows."""
    low, high = threat.limits
    return replace(threat, radius=min(factor * threat.radius, high - low if NORMS[threat.norm].per_pixel else math.inf))


def _checked_rows(indices: Any, images: int) -> Tensor:
    rows = torch.as_tensor(indices).cpu()
    if rows.shape != (images,) or rows.is_floating_point() or rows.dtype == torch.bool or rows.min() < 0:
        raise ValueError(f"indices must hold a position, from 0, for each of the {images} images.")
    return rows.long()
