"""Checks on images and their labels, in whatever container they come."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

Data = tuple[Any, Any] | Dataset | Iterable[Any]


def is_pair(data: Any) -> bool:
    """Whether `data` is (images, labels), and not a collection of batches."""
    return isinstance(data, tuple | list) and len(data) == 2 and isinstance(data[0], Tensor | np.ndarray)


def checked_pair(images: Any, labels: Any) -> tuple[Tensor, Tensor]:
    """Tensors with one whole-number label for each image."""
    images, labels = torch.as_tensor(images), torch.as_tensor(labels)
    if images.ndim < 2 or images.numel() == 0:
        raise ValueError(f"images must be a batch of one image or more, but their shape is {tuple(images.shape)}.")
    if labels.shape != (len(images),):
        raise ValueError(
            f"labels must hold one class for each of the {len(images)} images, but their shape is "
            f"{tuple(labels.shape)}. Turn one-hot rows into classes with argmax."
        )
    if labels.is_floating_point() or labels.is_complex():
        raise TypeError(f"labels must be whole numbers, not {labels.dtype}.")
    return images, labels.long()


def unpacked(batch: Any) -> tuple[Tensor, Tensor, Tensor | None]:
    """A loader's batch as images, labels and, if it has a third item, that."""
    if not isinstance(batch, tuple | list) or len(batch) < 2:
        raise TypeError(
            f"Each batch must be (images, labels), not {type(batch).__name__}. "
            "Give the DataLoader a collate_fn that returns that pair."
        )
    return *checked_pair(batch[0], batch[1]), batch[2] if len(batch) > 2 else None


def in_batches(data: Any, batch_size: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Images and labels in order, from two tensors, a data set or any source of batches."""
    if is_pair(data):
        yield from zip(*(tensor.split(batch_size) for tensor in checked_pair(*data)), strict=True)
        return
    if isinstance(data, Tensor) or not isinstance(data, Dataset | Iterable):
        raise TypeError(f"data must be (images, labels), a data set or a DataLoader, not {type(data).__name__}.")
    empty = True
    for batch in DataLoader(data, batch_size) if isinstance(data, Dataset) else data:
        empty = False
        yield unpacked(batch)[:2]
    if empty:
        raise ValueError("data holds no images.")


def check_labels(labels: Tensor, classes: int, name: str = "labels") -> None:
    """Refuse a label that is not among the classes."""
    least, most = (int(end) for end in labels.aminmax())
    if least < 0 or most >= classes:
        raise ValueError(
            f"{name} hold {least if least < 0 else most}, but with {classes} classes they must run "
            f"from 0 to {classes - 1}."
        )
