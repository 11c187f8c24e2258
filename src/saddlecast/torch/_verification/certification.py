"""Proofs that a classifier is robust."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from itertools import chain

import torch
from torch import Tensor, nn

from saddlecast._core.checks import count, positive
from saddlecast._core.outcome import warn
from saddlecast._core.progress import progress_bar
from saddlecast.torch._attacks.ascent import Attacker, CleanBatch, attacking, step_sizes, top_wrong_classes
from saddlecast.torch._data.samples import Data, count_images, in_batches
from saddlecast.torch._model import is_correct
from saddlecast.torch._threat import Bounds, Radius, ThreatModel
from saddlecast.torch._wrappers import cpu_copy

from .bounds.enclosure import rows_at_once
from .bounds.query import Query, bound_margins, guessed_margins
from .bounds.regions import Ball, region_of
from .certificate import Certificate
from .readers.arithmetic import AcceleratorKernelError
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
    own rounding can add. On a GPU whose convolutions they cannot cover, they are for a copy of the model on the CPU.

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
    batches = in_batches(data, count("batch_size", batch_size))
    first = next(batches)
    with _recorded(model, threat, *first, batch_size) as (attacker, recording):
        with progress_bar(count_images(data), "Proving", unit="image", show=progress) as bar:
            rows = _bound_all(attacker, recording, chain([first], batches), batch_size, bar.update)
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
        device=(attacker.classifier.device or first[0].device).type,
    )


@contextmanager
def _recorded(
    model: nn.Module, threat: ThreatModel, images: Tensor, labels: Tensor, batch_size: int
) -> Iterator[tuple[Attacker, Recording]]:
    """The model and its graph, or those of a copy on the CPU if no proof can cover the convolutions of its GPU."""

    def recording_of(attacker: Attacker) -> Recording:
        return Recording.of(attacker.classifier, next(attacker.batches(images, labels, batch_size)).images)

    with attacking(model, threat) as attacker:
        try:
            recording = recording_of(attacker)
        except AcceleratorKernelError as error:
            if attacker.classifier.device is None:  # It has no weights to move.
                raise
            warn(f"The proofs are for a copy of this model on the CPU, and not for its own device. {error}")
        else:
            yield attacker, recording
            return
    with attacking(cpu_copy(model), threat) as attacker:
        yield attacker, recording_of(attacker)


@dataclass(eq=False)
class _Rows:
    """All the rows, on the CPU. `points` holds a row's counterexample once it is broken, and until then the row."""

    points: Tensor
    labels: Tensor
    margins: Tensor
    broken: Tensor

    @classmethod
    def joined(cls, parts: list["_Rows"]) -> "_Rows":
        return cls(*(torch.cat([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    @property
    def unknown(self) -> Tensor:
        """The rows that are neither proved nor broken, those that are the nearest to a proof first."""
        order = self.margins.argsort(descending=True, stable=True)
        return order[(self.margins[order] <= 0) & ~self.broken[order]]


@torch.no_grad()
def _bound_all(
    attacker: Attacker,
    recording: Recording,
    batches: Iterable[tuple[Tensor, Tensor]],
    batch_size: int,
    count_done: Callable[[int], object],
) -> _Rows:
    size = min(rows_at_once(recording.graph), max(1, _OBJECTIVE_ENTRIES // recording.graph.sizes[-1] ** 2))
    parts = []
    for images, labels in batches:
        for batch in attacker.batches(images, labels, batch_size):
            for group in map(CleanBatch, *(column.split(size) for column in batch)):
                parts.append(_bound(attacker, recording, group))
                count_done(len(group.labels))
    return _Rows.joined(parts)


def _bound(attacker: Attacker, recording: Recording, batch: CleanBatch) -> _Rows:
    recording.check(attacker.classifier, batch.images, batch.logits)
    wrong = ~is_correct(batch.logits, batch.labels).to(recording.home)
    margins = bound_margins(recording.query(attacker.threat, batch.images, batch.labels), hopeless=wrong)
    return _Rows(batch.images.cpu(), batch.labels.cpu(), margins.where(~wrong, margins.clamp(max=0)).cpu(), wrong.cpu())


@torch.no_grad()
def _fails_at_radius_zero(recording: Recording, rows: _Rows) -> bool:
    """Whether most of a few rows that are classified correctly go unproved with no attack at all."""
    probed = (~rows.broken).nonzero()[:_PROBED_IMAGES, 0]
    query = recording.query(ThreatModel(0, "linf", None), rows.points[probed], rows.labels[probed])
    return bool((guessed_margins(query) <= 0).double().mean() > 0.5)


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
