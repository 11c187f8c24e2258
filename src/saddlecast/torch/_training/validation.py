"""The checks that training makes: on its data before the first step, and on the network as it goes."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.utils.data import DistributedSampler

from saddlecast.torch import _distributed
from saddlecast.torch._attacks.ascent import Attacker, CleanBatch, attacking, step_sizes
from saddlecast.torch._data.samples import Data, check_labels, in_batches, is_pair
from saddlecast.torch._model import is_correct
from saddlecast.torch._threat import ThreatModel
from saddlecast.torch._verification.certification import least_margins

from .recipes import Recipe, threat_of

_BATCH_SIZE = 128  # Fixed, since each batch seeds its own random starts.


def check_data(
    model: nn.Module, threat: ThreatModel, pair: tuple[Tensor, Tensor] | None, validation: Data | None
) -> None:
    """Refuse bad pixels and labels now: all of them if they are in memory, and else those of the first batch."""
    with attacking(model, threat) as (classifier, _):
        for name, data in (("labels", pair), ("The validation labels", validation)):
            if data is None:
                continue
            if isinstance(data, Iterator):
                raise TypeError("validation is read several times, so it cannot be an iterator.")
            batches = in_batches(data, 4096 if is_pair(data) else _BATCH_SIZE)
            for images, labels in itertools.islice(batches, None if is_pair(data) else 1):
                logits = classifier.logits(threat.checked(images)[:2].to(classifier.device))
                check_labels(labels, logits.shape[1], name)


def validate(model: nn.Module, recipe: Recipe, data: Data, groups: Tensor | None) -> tuple[float, float, float]:
    """Clean and PGD-20 accuracy, and the score that `score_name` names. The processes share the batches."""
    sharded = isinstance(getattr(data, "sampler", None), DistributedSampler)
    rows, start = [], 0
    with attacking(model, threat_of(recipe)) as attacker:
        for index, (images, labels) in enumerate(in_batches(data, _BATCH_SIZE)):
            start += len(labels)
            if sharded or index % _distributed.world_size() == _distributed.rank():
                batch = attacker.prepare(images, labels)
                robust = _withstands_pgd(attacker, batch, index)
                scored = least_margins(attacker, batch) > 0 if recipe.method == "ibp" else robust
                members = labels * (recipe.worst == "class") if groups is None else groups[start - len(labels) : start]
                columns = is_correct(batch[2], batch[1]), robust, scored, members
                rows.append(torch.stack([column.cpu().long() for column in columns], dim=1))
    clean, robust, scored, members = torch.cat(list(itertools.chain(*_distributed.all_gather(rows)))).T
    by_group = members.bincount(scored.double()) / members.bincount()
    return clean.double().mean().item(), robust.double().mean().item(), by_group.nan_to_num(1).min().item()


def score_name(recipe: Recipe) -> str:
    """What validation maximises: the accuracy that the recipe trains for."""
    kind = "certified" if recipe.method == "ibp" else "PGD-20"
    return f"worst-{recipe.worst} {kind}" if recipe.worst else kind


def has_collapsed(model: nn.Module, threat: ThreatModel, images: Tensor, labels: Tensor) -> bool:
    """Whether the network withstands one step of an attack far better than twenty (catastrophic overfitting)."""
    with attacking(model, threat) as attacker:
        images, labels, _ = batch = attacker.prepare(images, labels)
        one_step = attacker.classifier.is_correct(attacker.ascend(images, labels, [threat.radius]), labels)
        broken = one_step & ~_withstands_pgd(attacker, batch, 0)
    gap, total = map(sum, zip(*_distributed.all_gather((int(broken.sum()), len(labels))), strict=True))
    return gap > max(4, total / 4)  # Heuristic: in a sound run the two accuracies differ by a few points.


def _withstands_pgd(attacker: Attacker, batch: CleanBatch, seed: int) -> Tensor:
    images, labels, logits = batch
    sizes = step_sizes(attacker.threat, 20, None)
    attacked = attacker.with_restarts(batch, sizes, [None], attacker.generator(seed, images))
    return is_correct(logits, labels) & attacker.classifier.is_correct(attacked, labels)
