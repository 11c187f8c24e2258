"""The robust training loss: the loss after an attack, the worst of several attacks, or a bound on every attack."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.modules.batchnorm import _BatchNorm

from saddlecast._core.checks import choice, count, positive, real
from saddlecast.torch._attacks.ascent import Attacker, CleanBatch, step_sizes, top_wrong_classes
from saddlecast.torch._data.samples import checked_pair
from saddlecast.torch._model import Classifier
from saddlecast.torch._threat import Bounds, Radius, ThreatModel
from saddlecast.torch._verification.intervals import interval_margins, require_box

from .duals import ImageWeights

TARGETED_METHODS = ("smoothed-gda", "hard-max")
METHODS = ("pgd", "fgsm", "ibp", "noise", *TARGETED_METHODS)


class RobustLoss:
    """Attacks a batch and returns the loss to descend, for use in your own training loop.

    With `method="smoothed-gda"` the loss of an image is Σⱼ tⱼ·Fⱼ, where Fⱼ is the cross-entropy after an attack towards
    class j, and the true class's entry is the clean image. Each image keeps its own weights t on the simplex. Every
    visit first moves them to P(t + α·F), at the current network. `"hard-max"` puts all the weight on the largest Fⱼ,
    and `"pgd"` is the cross-entropy after one untargeted attack. The sources are Zhang, Xiao, Sun and Luo (2020),
    Nouiehed and others (2019), and Madry and others (2018).

    `"fgsm"` is N-FGSM: one step of length ε from noise of twice that, with no projection. `"ibp"` attacks nothing: it
    is the cross-entropy of the worst logit differences that interval bounds allow, and trains a network for `certify`.
    `"noise"` adds Gaussian noise of deviation `noise_std`, unclipped, and trains a network for `certify_smoothed`.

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
        noise_std: float | None = None,
        dual_rate: float = 0.5,
        reduction: str = "mean",
    ) -> None:
        self._model = model
        self._threat = ThreatModel(radius, norm, bounds)
        self._classifier = Classifier(model, self._threat)
        self._method = choice("method", method, METHODS)
        if method == "ibp":
            require_box(self._threat)
        if method == "noise":
            check_noise_threat(self._threat)
        self._noise_std = positive("noise_std", noise_std) if method == "noise" else 0.0
        self._reduction = choice("reduction", reduction, ("mean", "none"))
        self._targets = None if targets is None else count("targets", targets)
        self._sizes = step_sizes(self._threat, steps, step_size)
        self._random_start = random_start
        self._weights = ImageWeights(positive("dual_rate", dual_rate))
        self.worst_loss = torch.tensor(torch.nan)

    def __call__(
        self,
        images: Tensor,
        labels: Tensor,
        indices: Tensor | None = None,
        *,
        ramp: float = 1.0,
        clean_share: float = 0.0,
    ) -> Tensor:
        """The batch's loss.

        Args:
            images: Shape (images, …), within the bounds.
            labels: The true classes, from 0.
            indices: Each image's position in the data set, which finds its weights t from the last visit.
            ramp: The share of the radius, the step size and the noise to use this time.
            clean_share: c, for a loss of c·(clean) + (1 − c)·(attacked).
        """
        real("ramp", ramp, low=0, high=1)
        real("clean_share", clean_share, low=0, high=1)
        batch = self._prepared(*checked_pair(images, labels))
        if self._method in TARGETED_METHODS:
            losses = self._targeted_losses(batch, indices, ramp)
        else:
            losses = self._single_losses(batch, ramp)
            self.worst_loss = losses.detach().mean()
        if clean_share:
            with _keeping_statistics(self._model):
                clean_losses = self._losses(batch.images, batch.labels)
            losses = clean_share * clean_losses + (1 - clean_share) * losses
        return losses.mean() if self._reduction == "mean" else losses

    def state_dict(self) -> dict[str, Tensor]:
        """For each image so far, the classes of its last visit (the true one first) and their weights."""
        return self._weights.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Tensor]) -> None:
        """Restore what `state_dict` returned."""
        self._weights.load_state_dict(state_dict)

    def _prepared(self, images: Tensor, labels: Tensor) -> CleanBatch:
        # The clean logits choose the targets. Without targets they serve only to count the classes, and two will do.
        rows = None if self._method in TARGETED_METHODS else 2
        with self._classifier.evaluating():
            return Attacker(self._classifier, self._threat).prepare(images, labels, rows)

    def _single_losses(self, batch: CleanBatch, ramp: float) -> Tensor:
        """Each image's loss, for the methods that have one loss an image."""
        images, labels = batch.images, batch.labels
        if self._method == "ibp":
            margins = interval_margins(self._classifier, self._model, images, labels, self._ramped(ramp))
            return cross_entropy(-margins, labels.to(margins.device), reduction="none")
        if self._method == "noise":
            changed = images + ramp * self._noise_std * torch.randn_like(images)
        elif self._method == "fgsm":
            changed = self._one_step(images, labels, ramp)
        else:
            changed = self._attack(images, labels, ramp)
        return self._losses(changed, labels)

    def _targeted_losses(self, batch: CleanBatch, indices: Tensor | None, ramp: float) -> Tensor:
        """Each image's maxⱼ Fⱼ or Σⱼ tⱼ·Fⱼ."""
        images, labels = batch.images, batch.labels
        targets = top_wrong_classes(batch.logits, labels, self._targets)
        copies = targets.shape[1]
        attacked = self._attack(
            images.repeat_interleave(copies, dim=0), labels.repeat_interleave(copies), ramp, targets.flatten()
        )
        candidates = torch.cat([images[:, None], attacked.unflatten(0, targets.shape)], dim=1)
        classes = torch.cat([labels[:, None], targets], dim=1)
        losses = self._losses(candidates.flatten(0, 1), labels.repeat_interleave(1 + copies)).view(classes.shape)
        self.worst_loss = losses.detach().amax(1).mean()
        if self._method == "hard-max":
            return losses.amax(1)
        weights = self._weights.ascend(losses, classes, self._positions(indices, len(images)))
        return (weights.to(losses) * losses).sum(1)

    def _losses(self, images: Tensor, labels: Tensor) -> Tensor:
        """The cross-entropies from a training pass, in the mode that the caller left the model in."""
        logits = self._classifier.forward(images, wrapper=self._model)
        return cross_entropy(logits, labels.to(logits.device), reduction="none")

    def _attack(self, images: Tensor, labels: Tensor, ramp: float, target: Tensor | None = None) -> Tensor:
        attacker = Attacker(self._classifier, self._ramped(ramp))
        sizes = [ramp * size for size in self._sizes] if attacker.threat.radius else []
        with self._classifier.evaluating():
            return attacker.ascend(images, labels, sizes, target, random_start=self._random_start)

    def _one_step(self, images: Tensor, labels: Tensor, ramp: float) -> Tensor:
        threat = self._ramped(ramp)
        with self._classifier.evaluating():
            start = threat.widened(2).sample(images, None) if self._random_start else images
            return Attacker(self._classifier, threat).ascend(start, labels, [threat.radius])

    def _ramped(self, ramp: float) -> ThreatModel:
        return replace(self._threat, radius=ramp * self._threat.radius)

    def _positions(self, indices: Tensor | None, images: int) -> Tensor | None:
        if indices is None:
            self._classifier.warn_once(
                "Without indices, an image's weights start afresh at every visit. Give each batch of a stream a third "
                "item, the images' positions in the data set, or use a DataLoader that keeps a data set's samples "
                "in order within a batch. The method 'pgd' needs none."
            )
            return None
        rows = torch.as_tensor(indices).cpu()
        if rows.shape != (images,) or rows.is_floating_point() or rows.dtype == torch.bool or rows.min() < 0:
            raise ValueError(f"indices must hold a position, from 0, for each of the {images} images.")
        return rows.long()


@contextmanager
def _keeping_statistics(model: nn.Module) -> Iterator[None]:
    """Batch norms normalise as usual in the block, but their running statistics stay those of the attacked images."""
    with ExitStack() as restore:
        for layer in model.modules():
            if isinstance(layer, _BatchNorm):
                restore.callback(setattr, layer, "track_running_stats", layer.track_running_stats)
                layer.track_running_stats = False
        yield


def check_noise_threat(threat: ThreatModel) -> None:
    """Refuse a threat that Gaussian noise of one deviation does not guard against."""
    if threat.norm != "l2" or threat.scales is not None or not threat.radius:
        raise ValueError("The method 'noise' trains for one l2 radius above 0. Give such a radius, and norm='l2'.")
