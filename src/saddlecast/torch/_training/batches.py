"""The batches of a run. Each step's randomness comes from its own seed, so any step can be reached again exactly."""

import hashlib
import itertools
import math
import random
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.utils.data import DataLoader, Dataset, DistributedSampler, IterableDataset

from saddlecast.torch import _distributed
from saddlecast.torch._data.samples import Batch, Data, checked_pair, is_pair, unpacked

from .loaders import is_keyed, read_batches, sampled_keys


class Batches:
    """Images, labels and positions, from two tensors, a data set, a DataLoader or any other source of batches.

    `least` is the fewest images that the model can train on at once: 2 if it has a batch norm.

    Attributes:
        pair: The images and the labels, if they are in memory.
        images: Their number, if it is known.
        per_epoch: The number of batches.
    """

    def __init__(self, data: Data, *, batch_size: int, seed: int, device: torch.device, least: int = 1) -> None:
        self._batch_size = batch_size
        self._seed = seed
        self._device = device
        self._least = least
        self._source = _rereadable(data, batch_size)
        self.pair = checked_pair(*data) if is_pair(data) else None
        self.images: int | None = None
        if self.pair:
            self.images = len(self.pair[0])
            self.per_epoch = math.ceil(self.images / batch_size)
        else:
            if is_keyed(self._source) and isinstance(self._source.dataset, Sized):
                self.images = len(self._source.dataset)
            self.per_epoch = _count_batches(self._source)
        if not self.per_epoch:
            raise ValueError("data holds no batches.")

    def fingerprint(self) -> str:
        """A cheap digest of the data, so that a run does not resume on other data."""
        if self.pair:
            images, labels = self.pair
            sample = images[:: max(1, len(images) // 64)].detach().float()
            digest = hashlib.sha256(labels.cpu().numpy().tobytes() + sample.cpu().numpy().tobytes()).hexdigest()
            return f"{len(images)} images ({digest[:12]})"
        if self.images is not None:
            return f"{self.images} images in {self.per_epoch} batches"
        return f"{self.per_epoch} batches"

    def between(self, start: int, stop: int) -> Iterator[Batch]:
        """The batches of steps `start` to `stop`. The global generators are seeded for each step as it is yielded."""
        for epoch in range(start // self.per_epoch, math.ceil(stop / self.per_epoch)):
            batches = self._epoch(epoch)
            previous = None
            for step in range(epoch * self.per_epoch, min(stop, (epoch + 1) * self.per_epoch)):
                self._reseed(step, _distributed.rank(), 1)
                batch = next(batches, None)  # Steps before the start are read too: workers and streams have state.
                if batch is None:
                    raise ValueError(f"data should give {self.per_epoch} batches an epoch, but ended sooner.")
                if previous is not None and len(batch.labels) < self._least:
                    batch = _filled(batch, previous)
                previous = batch
                if step >= start:
                    yield batch

    def _epoch(self, epoch: int) -> Iterator[Batch]:
        order_seed = self._reseed(epoch, 0, 2)  # The same on every process.
        if self.pair:
            images, labels = self.pair
            shards = (rows[self._shard(len(rows))] for rows in torch.randperm(len(images)).split(self._batch_size))
            return (Batch(images[rows], labels[rows], rows) for rows in shards)
        loader = self._source
        sampler = getattr(getattr(loader, "batch_sampler", None), "sampler", None)
        for owner in (loader, sampler):
            generator = getattr(owner, "generator", None)
            if isinstance(generator, torch.Generator):
                generator.manual_seed(order_seed)
        if isinstance(sampler, DistributedSampler):
            sampler.set_epoch(epoch)
        if not is_keyed(loader):
            return map(unpacked, loader)
        keys = sampled_keys(loader)
        if not isinstance(sampler, DistributedSampler):
            keys = [[batch[place] for place in self._shard(len(batch))] for batch in keys]
        self._reseed(epoch, _distributed.rank(), 3)
        return read_batches(loader, keys)

    def _shard(self, images: int) -> list[int]:
        """This process's places in a batch of that many images. A few are repeated where it does not divide evenly."""
        processes = _distributed.world_size()
        size = max(math.ceil(images / processes), min(self._least, images))
        stride = processes if processes < images else 1  # Neighbours in a tiny batch, so that the images differ.
        return [(_distributed.rank() + stride * place) % images for place in range(size)]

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
    python = random.getstate()
    numpy = np.random.get_state()  # noqa: NPY002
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


def _rereadable(data: Data, batch_size: int) -> Iterable[object]:
    if isinstance(data, Dataset):
        return DataLoader(data, batch_size, shuffle=not isinstance(data, IterableDataset))
    if isinstance(data, Iterator) or not isinstance(data, Iterable):
        raise TypeError(
            "data must be (images, labels), a data set, a DataLoader or another source of batches that can be "
            f"read once for each epoch, not {type(data).__name__}."
        )
    return data


def _count_batches(source: Iterable[object]) -> int:
    """The batches in an epoch, for which a stream is read once."""
    if not (isinstance(source, DataLoader) and isinstance(source.dataset, IterableDataset)):
        return len(source) if isinstance(source, Sized) else _read_through(source, None)
    if not isinstance(source.dataset, Sized):
        return _read_through(source, None)
    # The loader's length is only an estimate, since each worker ends with a short batch of its own. A stream that
    # runs far past it is endless, and its length then says where an epoch should end.
    limit = 2 * len(source) + source.num_workers + 1
    counted = _read_through(source, limit)
    return counted if counted < limit else len(source)


def _read_through(source: Iterable[object], limit: int | None) -> int:
    """The number of batches that every process can give, up to a limit."""
    return min(_distributed.all_gather(sum(1 for _ in itertools.islice(source, limit))))


def _filled(batch: Batch, previous: Batch) -> Batch:
    """A short batch, filled up with images of the one before it."""
    if batch.images.shape[1:] != previous.images.shape[1:]:
        return batch

    def joined(own: Tensor, other: Tensor) -> Tensor:
        return torch.cat([own, other[len(own) :]])

    positions = None
    if isinstance(batch.positions, Tensor) and previous.positions is not None:
        positions = joined(batch.positions, previous.positions)
    return Batch(joined(batch.images, previous.images), joined(batch.labels, previous.labels), positions)
