"""The checks that training makes: on its data before the first step, and on held-out images as it goes."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.utils.data import DistributedSampler

from saddlecast.torch import _cluster
from saddlecast.torch._attacks import first_look, first_success, seeded, step_sizes
from saddlecast.torch._samples import Data, check_labels, in_batches, is_pair
from saddlecast.torch._threat import Threat
from saddlecast.torch._victim import Victim, is_correct

_BATCH_SIZE = 128


def check_data(model: nn.Module, threat: Threat, pair: tuple[Tensor, Tensor] | None, validation: Data | None) -> None:
    """Refuse bad pixels and labels now: all of them if they are in memory, and else those of the first batch."""
    victim = Victim(model, threat)
    with victim.exposed():
        for name, data in (("labels", pair), ("The validation labels", validation)):
            if data is None:
                continue
            if isinstance(data, Iterator):
                raise TypeError("validation is read several times, so it cannot be an iterator.")
            batches = in_batches(data, 4096 if is_pair(data) else _BATCH_SIZE)
            for images, labels in itertools.islice(batches, None if is_pair(data) else 1):
                logits = victim.logits(threat.checked(images)[:2].to(victim.device))
                check_labels(labels, logits.shape[1], name)


def validate(model: nn.Module, threat: Threat, data: Data) -> tuple[float, float]:
    """Clean and PGD-20 accuracy, from the same random starts each time. The processes share the batches."""
    victim, sizes = Victim(model, threat), step_sizes(threat, 20, None)
    shared_already = isinstance(getattr(data, "sampler", None), DistributedSampler)
    tally = torch.zeros(3, dtype=torch.long)
    with victim.exposed():
        for place, (images, labels) in enumerate(in_batches(data, _BATCH_SIZE)):
            if shared_already or place % _cluster.size() == _cluster.rank():
                images, labels, logits = first_look(victim, threat.checked(images), labels)
                clean, generator = is_correct(logits, labels), seeded(place, images.device)
                attacked = first_success(victim, threat, images, labels, clean, sizes, [None], generator)
                robust = clean & is_correct(victim.logits(attacked), labels)
                tally += torch.tensor([len(labels), int(clean.sum()), int(robust.sum())])
    seen, right, standing = torch.stack(_cluster.gathered(tally)).sum(0).tolist()
    return right / seen, standing / seen
