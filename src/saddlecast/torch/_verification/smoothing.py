"""Randomized smoothing (Cohen, Rosenfeld and Kolter, 2019): ℓ2 certificates for a model's vote under noise."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import betaincinv, ndtri
from torch import Generator, Tensor, nn

from saddlecast._core.checks import Array, count, positive, real
from saddlecast._core.progress import progress_bar
from saddlecast.torch._attacks.ascent import attacking
from saddlecast.torch._data.samples import Data, count_images, in_batches
from saddlecast.torch._model import Classifier
from saddlecast.torch._threat import ThreatModel

ABSTAINS = -1
_CHOOSING_DRAWS = 100  # Cited: n₀ in the paper's experiments.


@dataclass(frozen=True, repr=False, eq=False)
class SmoothedCertificate:
    """What is certified of the voting classifier: the class that the model most often gives a noisy copy of an image.

    It says nothing of the model's own answer for an image without noise.

    Attributes:
        predictions: For each image, the voting classifier's class, or −1 where the votes are too close to tell.
        radii: For each image, the ℓ2 distance within which that class cannot change. It is 0 where there is no class.
        labels: Each image's true class.
        noise_std: σ, the deviation of the noise.
        draws: The number of votes that each radius rests on.
        confidence: Each image's class and radius are right with at least this probability, over the noise.
    """

    predictions: NDArray[np.int64]
    radii: Array
    labels: NDArray[np.int64]
    noise_std: float
    draws: int
    confidence: float

    @property
    def largest_radius(self) -> float:
        """The radius of a unanimous vote. Only more noise or more draws can certify a larger one."""
        return float(certified_radii(np.array(self.draws), self.draws, self.noise_std, self.confidence))

    def accuracy_at(self, radius: float) -> float:
        """The share of images that the voting classifier is certified to get right under any attack of this length."""
        is_certified = self.radii > real("radius", radius, low=0)
        return float((is_certified & (self.predictions == self.labels)).mean())

    @property
    def message(self) -> str:
        """The result in a sentence."""
        radii = [multiple * self.noise_std for multiple in (0, 1, 2, 3)]
        shares = [f"{self.accuracy_at(radius):.1%} at {radius:g}" for radius in radii if radius < self.largest_radius]
        return (
            f"On {len(self.labels):,} images, the vote of the model under noise of deviation {self.noise_std:g} has a "
            f"certified accuracy, by l2 radius, of {', '.join(shares)}. Each image's certificate has "
            f"{100 * self.confidence:.10g}% confidence, and is for the voting classifier, not for the model itself."
        )

    def __repr__(self) -> str:
        return f"<SmoothedCertificate: {self.message}>"


def certify_smoothed(
    model: nn.Module,
    data: Data,
    *,
    noise_std: float,
    draws: int = 1000,
    confidence: float = 0.999,
    seed: int | None = 0,
    batch_size: int = 256,
    progress: bool = True,
) -> SmoothedCertificate:
    """Certify the voting classifier g(x) = argmax over c of P(model(x + σ·N(0, I)) = c), whatever the model's size.

    If a class wins a share p > ½ of all votes at x, then g gives it throughout the ℓ2 ball of radius σ·Φ⁻¹(p) about x
    (Cohen, Rosenfeld and Kolter, 2019, theorem 1). A hundred draws choose the class. Then `draws` fresh ones give
    Clopper and Pearson's lower bound on p.

    The noise is not clipped to the range of a pixel. Train the model under it, with `Recipe(method="noise")`.

    Args:
        model: Gives logits. It may be random, but its answer must not depend on the rest of a batch.
        data: `(images, labels)`, a data set or a DataLoader. The labels only score the result.
        noise_std: σ, in the units of the input.
        draws: Noisy copies of each image. A thousand can certify a radius of 2.46σ, and 100,000 one of 3.81σ.
        confidence: The least probability that an image's certificate is right.
        seed: For the noise. `None` takes it from PyTorch's global generator.
        batch_size: How many noisy copies pass through the model at once.
        progress: Whether to show a bar on a terminal.

    Examples:
        >>> images, labels = torch.tensor([[3.0, 0.0], [0.5, 0.5]]), torch.tensor([0, 0])
        >>> certify_smoothed(nn.Identity(), (images, labels), noise_std=0.25).radii.round(2)
        array([0.62, 0.  ])
    """
    noise_std = positive("noise_std", noise_std)
    draws = count("draws", draws)
    batch_size = count("batch_size", batch_size)
    if not 0.5 <= real("confidence", confidence) < 1:
        raise ValueError(f"confidence must be at least 0.5 and below 1, such as 0.999, not {confidence:g}.")
    if not certified_radii(np.array(draws), draws, noise_std, confidence):
        raise ValueError(f"Even a unanimous vote of {draws} draws certifies nothing at this confidence. Take more.")

    votes: list[tuple[int, int]] = []
    true_labels = []
    bar = progress_bar(count_images(data), "Voting", unit="image", show=progress)
    with attacking(model, ThreatModel(0, "l2", None)) as attacker, bar as shown:
        voter = None
        for images, labels in in_batches(data, batch_size):
            batch = attacker.prepare(images, labels, rows=2)
            if voter is None:
                voter = _Voter(attacker.classifier, noise_std, batch_size, attacker.generator(seed, batch.images))
                voter.require_separate_votes(batch.images[0])
            true_labels.append(labels.cpu())
            for image in batch.images:
                votes.append(voter.favourite_and_votes(image, draws))
                shown.update()
    favourites, wins = np.array(votes).T
    radii = certified_radii(wins, draws, noise_std, confidence)
    predictions = np.where(radii > 0, favourites, ABSTAINS)
    return SmoothedCertificate(predictions, radii, torch.cat(true_labels).numpy(), noise_std, draws, float(confidence))


def certified_radii(wins: NDArray[np.int64], draws: int, noise_std: float, confidence: float) -> Array:
    """σ·Φ⁻¹(p), for the lower confidence bound p on the share of a class that won these votes, or 0 if p ≤ ½."""
    least_share = np.where(wins > 0, betaincinv(np.maximum(wins, 1), draws - wins + 1, 1 - confidence), 0)
    return noise_std * ndtri(np.maximum(least_share, 0.5))


@dataclass(frozen=True)
class _Voter:
    """Asks a classifier about noisy copies of one image at a time."""

    classifier: Classifier
    noise_std: float
    batch_size: int
    generator: Generator | None

    def favourite_and_votes(self, image: Tensor, draws: int) -> tuple[int, int]:
        """The class that wins a first poll, and its votes in a second, which that choice therefore cannot bias."""
        favourite = int(self._poll(image, _CHOOSING_DRAWS).argmax())
        return favourite, int(self._poll(image, draws)[favourite])

    def require_separate_votes(self, image: Tensor) -> None:
        """Refuse a model that mixes its batch: its votes would be neither independent nor those of one classifier."""
        copies = self._noisy(image, 8)
        usual = self._repeatable_logits(copies)
        for changed in (slice(0, 4), slice(4, 8)):
            others = copies.clone()
            others[changed] = 2 * self._noisy(image, 4) + 1
            is_same = torch.isclose(self._repeatable_logits(others), usual, rtol=1e-4, atol=1e-6, equal_nan=True)
            is_same[changed] = True
            if not is_same.all():
                raise ValueError(
                    "The model's answer for an image depends on the rest of its batch, or on noise that is not "
                    "PyTorch's, so its votes certify nothing. Look for batch norm with no running statistics."
                )

    def _repeatable_logits(self, images: Tensor) -> Tensor:
        """The logits, with the same draws each time if the model is random."""
        devices = [] if images.is_cpu else [images.device]
        with torch.random.fork_rng(devices, device_type=images.device.type if devices else "cuda"):
            return self.classifier.logits(images)

    def _poll(self, image: Tensor, draws: int) -> Tensor:
        """The votes for each class. A copy whose logits hold NaN votes for none."""
        tallies = []
        for start in range(0, draws, self.batch_size):
            logits = self.classifier.logits(self._noisy(image, min(self.batch_size, draws - start)))
            top, classes = logits.max(1)
            tallies.append(classes[~top.isnan()].bincount(minlength=logits.shape[1]))
        return torch.stack(tallies).sum(0)

    def _noisy(self, image: Tensor, copies: int) -> Tensor:
        noise = image.new_empty(copies, *image.shape).normal_(std=self.noise_std, generator=self.generator)
        return noise.add_(image)
