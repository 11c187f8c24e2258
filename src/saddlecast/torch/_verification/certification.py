"""Proofs that a classifier is robust."""

import math
import time
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from saddlecast._core.checks import count, positive
from saddlecast._core.progress import progress_bar
from saddlecast.torch._attacks.ascent import Attacker, CleanBatch, attacking, step_sizes, top_wrong_classes
from saddlecast.torch._data.samples import Data, in_batches
from saddlecast.torch._model import is_correct
from saddlecast.torch._threat import Bounds, Radius, ThreatModel

from .bounds.query import Query, bound_margins
from .bounds.regions import Ball, region_of
from .certificate import Certificate
from .recording import Recording
from .search.schedule import search

_PROBED_IMAGES = 8  # Heuristic: enough to tell whether the bounds fail at radius 0.
_OBJECTIVE_ENTRIES = 2**23  # A row's query holds the square of the number of classes.
_ATTACK_STEPS, _ATTACK_TARGETS = 20, 3


def certify(
    model: nn.Module,
    data: Data,
    *,
    radius: Radius,
    norm: str = "linf",
    bounds: Bounds = (0, 1),
    time_limit: float | None = None,
    batch_size: int = 128,
    progress: bool = True,
) -> Certificate:
    """Prove, row by row, that no attack within the radius can change the model's answer.

    The model's own `forward` is recorded as a graph. Intervals go through it, and then, for the rows that they leave,
    linear bounds (CROWN; Zhang and others, 2018). Both are computed in float64, and allow for the most that the model's
    own rounding can add.

    Args:
        time_limit: Seconds to spend in all, after those bounds, on the rows that are still unknown: first on an attack,
            and then on branch and bound.

    The other arguments are those of `evaluate`.

    Raises:
        ValueError: If the model does something that the bounds cannot vouch for. The message names it.

    Examples:
        >>> images, labels = torch.tensor([[0.9, 0.2], [0.6, 0.5]]), torch.tensor([0, 0])
        >>> proof = certify(nn.Identity(), (images, labels), radius=0.2, time_limit=10)
        >>> proof.certified, proof.broken
        (array([ True, False]), array([False,  True]))
    """
    threat = ThreatModel(radius, norm, bounds)
    seconds = None if time_limit is None else positive("time_limit", time_limit)
    with attacking(model, threat) as attacker:
        recording, rows = _bound_all(attacker, data, count("batch_size", batch_size), progress)
        clean_accuracy = (~rows.broken).double().mean().item()
        few_proved = (rows.margins > 0).double().mean().item() < clean_accuracy / 2
        limited = few_proved and _fails_at_radius_zero(recording, rows)
        if seconds is not None:
            _settle(attacker, recording, rows, batch_size, time.monotonic() + seconds)
    rows.points[~rows.broken] = math.nan
    return Certificate(
        radius=threat.radii,
        norm=threat.norm,
        bounds=threat.bounds,
        method="crown" if seconds is None else "branching",
        margins=rows.margins.numpy(),
        broken=rows.broken.numpy(),
        counterexamples=rows.points.numpy(),
        clean_accuracy=clean_accuracy,
        limited_by_rounding=limited,
    )


@dataclass(eq=False)
class _Rows:
    """All the rows, on the CPU. `points` holds a row's counterexample once it is broken, and until then the row."""

    points: Tensor
    labels: Tensor
    margins: Tensor
    broken: Tensor

    @property
    def unknown(self) -> Tensor:
        """The rows that are neither proved nor broken, those that are the nearest to a proof first."""
        order = self.margins.argsort(descending=True, stable=True)
        return order[(self.margins[order] <= 0) & ~self.broken[order]]


def _bound_all(attacker: Attacker, data: Data, batch_size: int, progress: bool) -> tuple[Recording, _Rows]:
    recording = None
    parts = []
    with progress_bar(None, "Proving", unit="image", show=progress) as bar, torch.no_grad():
        for images, labels in in_batches(data, batch_size):
            for batch in attacker.batches(images, labels, batch_size):
                recording = recording or Recording.of(attacker.classifier, batch.images)
                parts.append(_bound_batch(attacker, recording, batch))
                bar.update(len(batch.labels))
    assert recording is not None
    return recording, _Rows(*(torch.cat(column).cpu() for column in zip(*parts, strict=True)))


def _bound_batch(attacker: Attacker, recording: Recording, batch: CleanBatch) -> tuple[Tensor, ...]:
    """The columns of `_Rows`."""
    if batch.images.shape[1:] != recording.graph.input_shape:
        raise ValueError(
            f"The rows must have one shape, not {recording.graph.input_shape} and {tuple(batch.images.shape[1:])}."
        )
    wrong = ~is_correct(batch.logits, batch.labels).to(recording.home)
    margins = []
    size = max(1, _OBJECTIVE_ENTRIES // max(batch.logits.shape[1] ** 2, sum(recording.graph.sizes)))
    for images, labels, logits, hopeless in zip(*(column.split(size) for column in (*batch, wrong)), strict=True):
        recording.check(images, logits, saturates=bool(attacker.classifier.gives_probabilities))
        least = bound_margins(recording.query(attacker.threat, images, labels), hopeless)
        margins.append(least.where(~hopeless, least.clamp(max=0)))
    return batch.images.cpu(), batch.labels.cpu(), torch.cat(margins).cpu(), wrong.cpu()


@torch.no_grad()
def _fails_at_radius_zero(recording: Recording, rows: _Rows) -> bool:
    """Whether most of a few rows that are classified correctly go unproved with no attack at all."""
    probed = (~rows.broken).nonzero()[:_PROBED_IMAGES, 0]
    query = recording.query(ThreatModel(0, "linf", None), rows.points[probed], rows.labels[probed])
    return bool((bound_margins(query) <= 0).double().mean() > 0.5)


def _settle(attacker: Attacker, recording: Recording, rows: _Rows, batch_size: int, deadline: float) -> None:
    """Attack the unknown rows, and then branch on those that are left."""
    classifier, threat = attacker
    originals = rows.points.clone()

    def confirm(chosen: Tensor, points: Tensor) -> Tensor:
        """Note the points that the real model gets wrong, once they are brought inside their balls."""
        chosen = chosen.cpu()
        points = _inside(threat, originals[chosen], points.cpu().reshape(originals[chosen].shape))
        logits = classifier.logits(classifier.placed(points)).cpu()
        wrong = ~is_correct(logits, rows.labels[chosen]) & points.flatten(1).isfinite().all(1)
        rows.points[chosen[wrong]] = points[wrong]
        rows.broken[chosen[wrong]] = True
        return wrong

    sizes = step_sizes(threat, _ATTACK_STEPS, None)
    for rank in range(min(_ATTACK_TARGETS, max(2, recording.graph.sizes[-1]) - 1)):
        for chosen in rows.unknown.split(batch_size):
            if len(chosen) and time.monotonic() < deadline:
                batch = attacker.prepare(originals[chosen], rows.labels[chosen])
                target = top_wrong_classes(batch.logits, batch.labels, rank + 1)[:, rank]
                confirm(chosen, attacker.with_restarts(batch, sizes, [target], attacker.generator(rank, batch.images)))

    def query_of(chosen: Tensor) -> Query:
        return recording.query(threat, originals[chosen.cpu()], rows.labels[chosen.cpu()])

    for row, margin in search(query_of, rows.unknown.to(recording.home), confirm, deadline).items():
        rows.margins[row] = margin


def _inside(threat: ThreatModel, images: Tensor, points: Tensor) -> Tensor:
    """Points of the images' own type, moved by about a rounding error so that they lie in the balls exactly."""
    centres = images.double()
    region = region_of(threat, centres)
    offsets = points.double().flatten(1).clamp(region.hull.lower, region.hull.upper) - centres.flatten(1)
    if isinstance(region, Ball):
        lengths = (offsets / region.radii).nan_to_num(0).norm(dim=1, keepdim=True)
        offsets /= (lengths * (1 + 1e-12)).clamp(min=1)
    exact = centres + offsets.view_as(centres)
    rounded = exact.to(images.dtype)
    overshoots = (rounded.double() - centres).abs() > (exact - centres).abs()
    return torch.where(overshoots, rounded.nextafter(images), rounded)
