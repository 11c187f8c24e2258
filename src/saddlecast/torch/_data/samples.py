"""Checks on images and their labels, in whatever container they come."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Subset

from saddlecast._core.phrases import listing

Data = tuple[Any, Any] | Dataset | Iterable[Any]

# The keys of a batch that is a dictionary, as Hugging Face's, MONAI's and other loaders name them.
_IMAGE_KEYS = ("pixel_values", "image", "images", "img", "x", "input", "inputs", "features")
_LABEL_KEYS = ("label", "labels", "y", "target", "targets")
_INDEX_KEYS = ("index", "indices", "idx")


def is_pair(data: Any) -> bool:
    """Whether `data` is (images, labels), and not a collection of batches."""
    return isinstance(data, tuple | list) and len(data) == 2 and isinstance(data[0], Tensor | np.ndarray)


def checked_pair(images: Any, labels: Any) -> tuple[Tensor, Tensor]:
    """Tensors with one whole-number label for each image."""
    images, labels = _tensor("images", images), _tensor("labels", labels)
    if images.ndim < 2 or images.numel() == 0:
        raise ValueError(f"images must be a batch of one image or more, but their shape is {tuple(images.shape)}.")
    if labels.shape == (len(images), 1):
        labels = labels[:, 0]
    if labels.shape != (len(images),):
        advice = ""
        if labels.ndim == 0:
            advice = " This looks like one image: give it a batch axis, or put the data set in a DataLoader."
        elif labels.ndim == 2 and len(labels) == len(images) and ((labels.sum(1) - 1).abs() < 1e-3).all():
            advice = " Turn one-hot rows into classes with argmax."
        raise ValueError(
            f"labels must hold one class for each of the {len(images)} images, but their shape is "
            f"{tuple(labels.shape)}.{advice}"
        )
    if labels.is_complex() or (labels.is_floating_point() and not (labels.frac() == 0).all()):
        raise TypeError(f"labels must be whole numbers, the classes counted from 0, but these {labels.dtype} are not.")
    return images, labels.long()


def unpacked(batch: Any) -> tuple[Tensor, Tensor, Tensor | None]:
    """A loader's batch, a tuple or a dictionary, as images, labels and, if it has a third item, that."""
    if isinstance(batch, Mapping):
        images, labels, indices = (
            next((batch[key] for key in keys if key in batch), None) for keys in (_IMAGE_KEYS, _LABEL_KEYS, _INDEX_KEYS)
        )
        if images is None or labels is None:
            raise ValueError(
                f"A batch has the keys {listing(batch)}. It needs one of {listing(_IMAGE_KEYS)}, "
                f"and one of {listing(_LABEL_KEYS)}."
            )
        return *checked_pair(images, labels), indices
    if not isinstance(batch, tuple | list) or len(batch) < 2:
        raise TypeError(
            f"Each batch must be (images, labels) or a dictionary, not {type(batch).__name__}. "
            "Pass two tensors as (images, labels), or give the DataLoader a collate_fn that returns that pair."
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


def class_names_of(owner: Any) -> list[str] | None:
    """The names that a data set keeps in `classes`, or a Hugging Face model in `config.id2label`."""
    if isinstance(owner, DataLoader | Subset):
        return class_names_of(owner.dataset)
    if isinstance(owner, torch.nn.Module):
        tables = (getattr(getattr(module, "config", None), "id2label", None) for module in owner.modules())
        return next(([table[key] for key in sorted(table)] for table in tables if table), None)
    names = getattr(owner, "classes", None)
    return list(names) if isinstance(names, list | tuple) else None


def check_labels(labels: Tensor, classes: int, name: str = "labels") -> None:
    """Refuse a label that is not among the classes."""
    least, most = (int(end) for end in labels.aminmax())
    if least < 0 or most >= classes:
        advice = " Turn ±1 into classes with labels > 0." if (labels.abs() == 1).all() else ""
        raise ValueError(
            f"{name} hold {least if least < 0 else most}, but with {classes} classes they must run "
            f"from 0 to {classes - 1}.{advice}"
        )


def _tensor(name: str, values: Any) -> Tensor:
    try:  # PyTorch cannot share a read-only array, nor one with a reversed axis.
        return values if isinstance(values, Tensor) else torch.from_numpy(np.require(values, requirements=["C", "W"]))
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a tensor or an array of numbers, not {values!r:.60}.") from None
