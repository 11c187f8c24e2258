"""Reading chosen batches through a user's DataLoader, and finding each image's position in its data set."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TypeGuard

import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from saddlecast.torch._data.samples import Batch, label_of, unpacked

_KEPT_SETTINGS = (
    "num_workers",
    "pin_memory",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "prefetch_factor",
)


def is_keyed(source: object) -> TypeGuard[DataLoader]:
    """Whether the source is a DataLoader that can tell which samples it puts in each batch."""
    return (
        type(source) is DataLoader
        and not isinstance(source.dataset, IterableDataset)
        and source.batch_sampler is not None
    )


def sampled_keys(loader: DataLoader) -> list[list[Hashable]]:
    """The keys of the samples in each batch of one epoch. A sampler may give its numbers as tensors."""
    assert loader.batch_sampler is not None
    return [[key.item() if isinstance(key, Tensor) else key for key in batch] for batch in loader.batch_sampler]


def read_batches(loader: DataLoader, keys: list[list[Hashable]]) -> Iterator[Batch]:
    """The batches of the samples with these keys. One whose `collate_fn` dropped or moved samples has no positions."""
    settings = {name: getattr(loader, name) for name in _KEPT_SETTINGS}
    collate = _LabelKeeper(loader.collate_fn)
    reader = iter(DataLoader(loader.dataset, batch_sampler=keys, collate_fn=collate, **settings))
    places = {key: place for place, key in enumerate(loader.dataset)} if isinstance(loader.dataset, Mapping) else None

    def located(batch_keys: list[Hashable], collated: object, labels: list[int | None]) -> Batch:
        batch = unpacked(collated)
        is_intact = len(batch.labels) == len(batch_keys) and not _is_reordered(batch.labels.tolist(), labels)
        return batch._replace(positions=_positions(batch_keys, places) if is_intact else None)

    return (located(batch_keys, *read) for batch_keys, read in zip(keys, reader, strict=True))


@dataclass(frozen=True)
class _LabelKeeper:
    """A `collate_fn` that also returns the labels in the order in which it got the samples. Workers can pickle it."""

    collate: Callable[[list[object]], object]

    def __call__(self, samples: list[object]) -> tuple[object, list[int | None]]:
        labels = [label_of(sample) for sample in samples] if isinstance(samples, list) else []
        return self.collate(samples), labels


def _is_reordered(labels: list[int], before: Sequence[int | None]) -> bool:
    known = [label for label in before if label is not None]
    return labels != known and sorted(labels) == sorted(known)


def _positions(keys: list[Hashable], places: Mapping[Hashable, int] | None) -> Tensor | None:
    """A dictionary's samples count in its order. Other data sets have positions only if their keys are numbers."""
    if places is not None:
        return torch.tensor([places[key] for key in keys])
    return torch.tensor(keys) if all(isinstance(key, Integral) for key in keys) else None
