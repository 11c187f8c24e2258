"""The checks that training makes: on its data before the first step, and on the network as it goes."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.data import DistributedSampler

from saddlecast.torch import _distributed
from saddlecast.torch._attacks.ascent import Attacker, CleanBatch, attacking, step_sizes
from saddlecast.torch._data.samples import Data, check_labels, in_batches, is_pair
from saddlecast.torch._model import is_correct
from saddlecast.torch._threat import ThreatModel
from saddlecast.torch._verification.intervals import least_margins

from .recipes import Recipe, threat_of

_BATCH_SIZE = 128  # Fixed, since each batch seeds its own random starts.
_NOISE_DRAWS = 16  # Heuristic: less work than PGD-20.


class HeldOutAccuracy(NamedTuple):
    """Accuracy when clean and under PGD-20, and the one that `score_name` names."""

    clean: float
    attacked: float
    score: float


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


def validate(model: nn.Module, recipe: Recipe, data: Data, groups: Tensor | None) -> HeldOutAccuracy:
    """Judge the network on held-out images, whose `groups` are the user's own. The processes share the batches."""
    is_sharded = isinstance(getattr(data, "sampler", None), DistributedSampler)
    rows = []
    end = 0
    with attacking(model, threat_of(recipe)) as attacker:
        for index, (images, labels) in enumerate(in_batches(data, _BATCH_SIZE)):
            start, end = end, end + len(labels)
            if not is_sharded and index % _distributed.world_size() != _distributed.rank():
                continue
            if groups is not None:
                members = groups[start:end]
            else:
                members = labels if recipe.worst == "class" else torch.zeros_like(labels)
            columns = [*_outcomes(attacker, attacker.prepare(images, labels), recipe, index), members]
            rows.append(torch.stack([column.cpu().double() for column in columns], dim=1))
    clean, robust, scores, members = torch.cat(list(itertools.chain(*_distributed.all_gather(rows)))).T
    by_group = members.long().bincount(scores) / members.long().bincount()
    return HeldOutAccuracy(clean.mean().item(), robust.mean().item(), by_group.nan_to_num(1).min().item())


def _outcomes(attacker: Attacker, batch: CleanBatch, recipe: Recipe, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """For each image: whether it is right when clean, whether it withstands PGD-20, and its score."""
    robust = _withstands_pgd(attacker, batch, seed)
    if recipe.method == "ibp":
        score = least_margins(attacker, batch) > 0
    elif recipe.noise_std is not None:
        score = _share_right_under_noise(attacker, batch, recipe.noise_std, seed)
    else:
        score = robust
    return is_correct(batch.logits, batch.labels), robust, score


def score_name(recipe: Recipe) -> str:
    """What validation maximises: the accuracy that the recipe trains for."""
    kind = {"ibp": "certified", "noise": "noisy"}.get(recipe.method, "PGD-20")
    return f"worst-{recipe.worst} {kind}" if recipe.worst else kind


def has_collapsed(model: nn.Module, threat: ThreatModel, images: Tensor, labels: Tensor) -> bool:
    """Whether the network withstands one step of an attack far better than twenty (catastrophic overfitting)."""
    with attacking(model, threat) as attacker:
        batch = attacker.prepare(images, labels)
        after_one_step = attacker.ascend(batch.images, batch.labels, [threat.radius])
        withstands_one_step = attacker.classifier.is_correct(after_one_step, batch.labels)
        broken = withstands_one_step & ~_withstands_pgd(attacker, batch, 0)
    gap = sum(_distributed.all_gather(int(broken.sum())))
    total = sum(_distributed.all_gather(len(labels)))
    return gap > max(4, total / 4)  # Heuristic: in a sound run the two accuracies differ by a few points.


def _withstands_pgd(attacker: Attacker, batch: CleanBatch, seed: int) -> Tensor:
    sizes = step_sizes(attacker.threat, 20, None)
    attacked = attacker.with_restarts(batch, sizes, [None], attacker.generator(seed, batch.images))
    return is_correct(batch.logits, batch.labels) & attacker.classifier.is_correct(attacked, batch.labels)


def _share_right_under_noise(attacker: Attacker, batch: CleanBatch, noise_std: float, seed: int) -> Tensor:
    generator = attacker.generator(seed, batch.images)
    right = []
    for _ in range(_NOISE_DRAWS):
        noise = torch.empty_like(batch.images).normal_(std=noise_std, generator=generator)
        right.append(attacker.classifier.is_correct(batch.images + noise, batch.labels))
    return torch.stack(right).float().mean(0)
