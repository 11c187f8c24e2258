"""Checks on images and their labels, in whatever container they come."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from numbers import Integral
from typing import NamedTuple, TypeGuard

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Subset

from saddlecast._core.phrases import listing

Data = tuple[ArrayLike, ArrayLike] | Dataset | Iterable[object]

# The keys of a batch that is a dictionary, as Hugging Face's, MONAI's and other loaders name them.
_IMAGE_KEYS = ("pixel_values", "image", "images", "img", "x", "input", "inputs", "features")
_LABEL_KEYS = ("label", "labels", "y", "target", "targets")
_INDEX_KEYS = ("index", "indices", "idx")


class Batch(NamedTuple):
    """Images and labels and, where they are known, the images' positions in their data set."""

    images: Tensor
    labels: Tensor
    positions: Tensor | None = None


def is_pair(data: object) -> TypeGuard[tuple[ArrayLike, ArrayLike]]:
    """Whether `data` is (images, labels), as tensors, arrays or data frames, and not a collection of batches."""
    return isinstance(data, tuple | list) and len(data) == 2 and hasattr(data[0], "__array__")


def checked_pair(images: ArrayLike, labels: ArrayLike) -> tuple[Tensor, Tensor]:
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


def unpacked(batch: object) -> Batch:
    """A loader's batch, a tuple or a dictionary, as images, labels and, if it has a third item, that."""
    if isinstance(batch, Mapping):
        images, labels = _item(batch, _IMAGE_KEYS), _item(batch, _LABEL_KEYS)
        if images is None or labels is None:
            raise ValueError(
                f"A batch has the keys {listing(batch)}. It needs one of {listing(_IMAGE_KEYS)}, "
                f"and one of {listing(_LABEL_KEYS)}."
            )
        return Batch(*checked_pair(images, labels), _item(batch, _INDEX_KEYS))
    if not isinstance(batch, tuple | list) or len(batch) < 2:
        raise TypeError(
            f"Each batch must be (images, labels) or a dictionary, not {type(batch).__name__}. "
            "Pass two tensors as (images, labels), or give the DataLoader a collate_fn that returns that pair."
        )
    return Batch(*checked_pair(batch[0], batch[1]), batch[2] if len(batch) > 2 else None)


def label_of(sample: object) -> int | None:
    """The class of one sample of a data set, if it holds one where a batch would."""
    label: object = None
    if isinstance(sample, Mapping):
        label = _item(sample, _LABEL_KEYS)
    elif isinstance(sample, tuple | list) and len(sample) > 1:
        label = sample[1]
    if isinstance(label, Tensor) and label.numel() == 1:
        label = label.item()
    return int(label) if isinstance(label, Integral) else None


def in_batches(data: Data, batch_size: int) -> Iterator[tuple[Tensor, Tensor]]:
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


def count_images(data: Data) -> int | None:
    """The number of images, if it is known without reading them."""
    if is_pair(data):
        return len(checked_pair(*data)[0])
    images = data.dataset if isinstance(data, DataLoader) else data
    return len(images) if isinstance(images, Dataset) and isinstance(images, Sized) else None


def class_names_of(owner: object) -> list[str] | None:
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


def _item(batch: Mapping[str, Tensor], keys: Iterable[str]) -> Tensor | None:
    return next((batch[key] for key in keys if key in batch), None)


def _tensor(name: str, values: ArrayLike) -> Tensor:
    if isinstance(values, Tensor):
        return values
    try:
        # A data frame may mix numbers with booleans, or hold them as objects.
        array = np.asarray(values, dtype=float if hasattr(values, "columns") else None)
        # PyTorch cannot share a read-only array, nor one with a reversed axis.
        return torch.from_numpy(np.require(array, requirements=["C", "W"]))
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a tensor or an array of numbers, not {values!r:.60}.") from None
