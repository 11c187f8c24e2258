"""The batches of a run. Each step's randomness comes from its own seed, so any step can be reached again exactly."""

import hashlib
import random
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.utils.data import DataLoader, Dataset, DistributedSampler, IterableDataset

from saddlecast.torch import _distributed
from saddlecast.torch._data.samples import Data, checked_pair, is_pair, unpacked

Batch = tuple[Tensor, Tensor, Tensor | None]


class Batches:
    """Images, labels and positions, from two tensors, a data set, a DataLoader or any other source of batches.

    `least` is the fewest images that the model can train on at once: 2 if it has a batch norm.
    """

    def __init__(self, data: Data, *, batch_size: int, seed: int, device: torch.device, least: int = 1) -> None:
        self._batch_size, self._seed, self._device, self._least = batch_size, seed, device, least
        self.pair = checked_pair(*data) if is_pair(data) else None  # type: ignore[misc]
        if isinstance(data, Dataset):
            data = DataLoader(data, batch_size, shuffle=not isinstance(data, IterableDataset))
        if isinstance(data, Iterator) or not isinstance(data, Iterable):
            raise TypeError(
                "data must be (images, labels), a data set, a DataLoader or another source of batches that can be "
                f"read once for each epoch, not {type(data).__name__}."
            )
        self._source: Any = data
        self.per_epoch = -(-len(self.pair[0]) // batch_size) if self.pair else self._count()
        self.images = len(self.pair[0]) if self.pair else len(data.dataset) if _has_indices(data) else None  # type: ignore[attr-defined]
        if not self.per_epoch:
            raise ValueError("data holds no batches.")

    def fingerprint(self) -> str:
        """A cheap digest of the data, so that a run does not resume on other data."""
        if self.pair:
            images, labels = self.pair
            sample = images[:: max(1, len(images) // 64)].detach().float()
            digest = hashlib.sha256(labels.cpu().numpy().tobytes() + sample.cpu().numpy().tobytes()).hexdigest()
            return f"{len(images)} images ({digest[:12]})"
        if _has_indices(self._source):
            return f"{len(self._source.dataset)} images in {self.per_epoch} batches"
        return f"{self.per_epoch} batches"

    def between(self, start: int, stop: int) -> Iterator[Batch]:
        """The batches of steps `start` to `stop`. The global generators are seeded for each step as it is yielded."""
        for epoch in range(start // self.per_epoch, -(-stop // self.per_epoch)):
            batches, previous = self._epoch(epoch), None
            for step in range(epoch * self.per_epoch, min(stop, (epoch + 1) * self.per_epoch)):
                self._reseed(step, _distributed.rank(), 1)
                batch = next(batches, None)  # Steps before the start are read too: workers and streams have state.
                if batch is None:
                    raise ValueError(f"data should give {self.per_epoch} batches an epoch, but ended sooner.")
                if previous is not None and len(batch[1]) < self._least:
                    batch = _filled(batch, previous)
                previous = batch
                if step >= start:
                    yield batch

    def _count(self) -> int:
        stream = self._source.dataset if isinstance(self._source, DataLoader) else self._source
        if isinstance(stream, Sized):
            return len(self._source)
        return min(_distributed.all_gather(sum(1 for _ in self._source)))

    def _epoch(self, epoch: int) -> Iterator[Batch]:
        order = self._reseed(epoch, 0, 2)  # The same on every process.
        if self.pair:
            images, labels = self.pair
            shards = map(self._shard, torch.randperm(len(images)).split(self._batch_size))
            return ((images[rows], labels[rows], rows) for rows in shards)
        loader = self._source
        sampler = getattr(getattr(loader, "batch_sampler", None), "sampler", None)
        for owner in (loader, sampler):
            if isinstance(getattr(owner, "generator", None), torch.Generator):
                owner.generator.manual_seed(order)  # type: ignore[union-attr]
        if isinstance(sampler, DistributedSampler):
            sampler.set_epoch(epoch)
        if not _has_indices(loader):
            return map(unpacked, loader)
        indices = [torch.as_tensor(rows) for rows in loader.batch_sampler]
        if not isinstance(sampler, DistributedSampler):
            indices = list(map(self._shard, indices))
        self._reseed(epoch, _distributed.rank(), 3)
        return (
            (*unpacked(batch)[:2], rows) for batch, rows in zip(_with_batches(loader, indices), indices, strict=True)
        )

    def _shard(self, rows: Tensor) -> Tensor:
        """This process's shard of a batch. A few images are repeated where it does not divide evenly."""
        processes = _distributed.world_size()
        size = max(-(-len(rows) // processes), min(self._least, len(rows)))
        if processes >= len(rows):  # Neighbours, so that the images differ.
            return rows[(_distributed.rank() + torch.arange(size)) % len(rows)]
        return rows[torch.arange(_distributed.rank(), size * processes, processes) % len(rows)]

    def _reseed(self, *key: int) -> int:
        """Seed every generator that a model or an augmentation is likely to draw from."""
        seed = int(np.random.SeedSequence([self._seed, *key]).generate_state(1)[0])
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        torch.default_generator.manual_seed(seed)
        if self._device.type != "cpu":
            torch.get_device_module(self._device).set_rng_state(
                torch.Generator(self._device).manual_seed(seed).get_state(), self._device
            )
        return seed


@contextmanager
def fork_generators(device: torch.device) -> Iterator[None]:
    """Put the global generators of Python, NumPy and PyTorch back afterwards."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    devices, kind = ([], "cuda") if device.type == "cpu" else ([device], device.type)
    try:
        with torch.random.fork_rng(devices, device_type=kind):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002


def augmented(images: Tensor) -> Tensor:
    """Each image shifted by up to an eighth of its height, with its edges reflected, and mirrored half of the time."""
    if images.ndim != 4:
        raise ValueError(
            f"augment needs a batch of shape (images, channels, height, width), not {tuple(images.shape)}."
        )
    number, _, height, width = images.shape
    shift = min(height // 8, width - 1)
    rows = torch.randint(2 * shift + 1, (number, 1)) + torch.arange(height)
    columns = torch.randint(2 * shift + 1, (number, 1)) + torch.arange(width)
    columns = torch.where(torch.rand(number, 1) < 0.5, columns, columns.flip(1))
    padded = pad(images, (shift,) * 4, mode="reflect")
    return padded[torch.arange(number)[:, None, None], :, rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)


def _has_indices(source: Any) -> bool:
    """Whether the source is a DataLoader that can tell which images it puts in each batch."""
    return (
        type(source) is DataLoader
        and not isinstance(source.dataset, IterableDataset)
        and source.batch_sampler is not None
    )


def _with_batches(loader: DataLoader, indices: list[Tensor]) -> DataLoader:
    """A loader like this one that reads the batches with these indices."""
    kept = ("num_workers", "collate_fn", "pin_memory", "timeout", "worker_init_fn", "multiprocessing_context")
    settings = {name: getattr(loader, name) for name in (*kept, "prefetch_factor")}
    return DataLoader(loader.dataset, batch_sampler=[rows.tolist() for rows in indices], **settings)


def _filled(batch: Batch, previous: Batch) -> Batch:
    """A short batch, filled up with images of the one before it."""
    if batch[0].shape[1:] != previous[0].shape[1:]:
        return batch
    images, labels, rows = (
        torch.cat([own, other[len(own) :]]) if isinstance(own, Tensor) and other is not None else None
        for own, other in zip(batch, previous, strict=True)
    )
    return images, labels, rows  # type: ignore[return-value]
