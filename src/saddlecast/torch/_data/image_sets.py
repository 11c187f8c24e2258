"""The images that a network command is given, in memory or as files, and what a run records of them."""

import copy
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from saddlecast._io.storage import read_document, write_document

from .datasets import CLASS_NAMES, read_images
from .image_folder import ImageFolder, class_folders
from .samples import class_names_of

IMAGES = "images.json"
_SPLITS = {"train": ("train", "training"), "test": ("test", "testing", "val", "valid", "validation")}
_TEST_SHARE = 0.2  # Heuristic.


@dataclass(frozen=True)
class ImageSet:
    """Labelled images. `data` is what `train` and `evaluate` take."""

    data: tuple[Tensor, Tensor] | ImageFolder
    labels: Tensor
    shape: tuple[int, ...]
    class_names: list[str] | None

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def classes(self) -> int:
        return len(self.data.classes) if isinstance(self.data, ImageFolder) else int(self.labels.max()) + 1

    def take(self, rows: NDArray[np.int64]) -> "ImageSet":
        labels = self.labels[rows]
        if not isinstance(self.data, ImageFolder):
            return replace(self, data=(self.data[0][rows], labels), labels=labels)
        part = copy.copy(self.data)
        part.files = [part.files[row] for row in rows]
        part.targets = labels.tolist()
        return replace(self, data=part, labels=labels)

    def in_order_of(self, model: nn.Module) -> "ImageSet":
        """A folder's images with the labels that the model gives their classes, if it knows them all by name."""
        names = class_names_of(model) or []
        if not isinstance(self.data, ImageFolder) or not set(self.data.classes) <= set(names):
            return self
        labels = torch.tensor([names.index(name) for name in self.data.classes])[self.labels]
        files = copy.copy(self.data)
        files.classes = names
        files.targets = labels.tolist()
        return ImageSet(files, labels, self.shape, names)

    def sample(self, number: int) -> "ImageSet":
        """The images that `split` draws."""
        return self.split(number)[1]

    def split(self, number: int) -> tuple["ImageSet", "ImageSet"]:
        """The rest, and `number` images drawn at random: the same ones whatever a run's seed is."""
        order = np.random.RandomState(0).permutation(len(self))  # This generator's stream is frozen.
        return self.take(np.sort(order[number:])), self.take(np.sort(order[:number]))


@dataclass(frozen=True)
class ImageSource:
    """A data set on disk. For a folder of files, also the size, channels and classes with which to read it."""

    dataset: str
    path: Path
    size: int | Sequence[int] | None = None
    channels: int | None = None
    class_names: list[str] | None = None

    @classmethod
    def of(cls, dataset: str | None, path: Path, size: int | None, channels: int | None) -> "ImageSource":
        """With no format named, a file is an .npz file, and a folder holds image files."""
        dataset = dataset or ("folder" if path.is_dir() else "npz")
        if dataset != "folder" and (size or channels):
            raise ValueError(f"--image-size and --channels are for a folder of image files, not for {dataset}.")
        if dataset == "folder" and not (path.is_dir() and class_folders(path)):
            raise ValueError(f"{path} has no subfolders of images. For the files of MNIST or CIFAR-10, give --dataset.")
        return cls(dataset, path, size, channels)

    @property
    def is_own(self) -> bool:
        """Whether these are the user's own images, and not a standard data set."""
        return self.dataset in ("npz", "folder")

    @property
    def is_undivided(self) -> bool:
        """Whether this is a folder of classes, with no folders for training and testing above them."""
        return self.dataset == "folder" and not any(map(self._folder, _SPLITS))

    def like(self, images: ImageSet) -> "ImageSource":
        """The source that reads a folder as these images were read."""
        return replace(self, size=images.shape[1:], channels=images.shape[0], class_names=images.class_names)

    def read(self, split: str | None) -> ImageSet:
        """`"train"` or `"test"`, or with `None` all of an undivided folder.

        In an undivided folder a file's name decides its side, so that adding files moves none across.
        """
        if self.dataset != "folder":
            images, labels = read_images(self.dataset, self.path, split=split or "test")
            return ImageSet((images, labels), labels, tuple(images.shape[1:]), CLASS_NAMES.get(self.dataset))
        folder = self.path if self.is_undivided else self._folder(split or "test")
        if folder is None:
            raise ValueError(f"{self.path} has no folder {split}. Add one, or name a folder that holds the classes.")
        names = self.class_names or class_folders(self._folder("train") or folder)
        if {name.lower() for name in names} <= {*_SPLITS["train"], *_SPLITS["test"]}:
            raise ValueError(f"{folder / names[0]} must hold a subfolder for each class, as in {names[0]}/cat/1.jpg.")
        files = ImageFolder(folder, size=self.size, channels=self.channels, classes=names)
        whole = ImageSet(files, torch.tensor(files.targets), files.shape, files.classes)
        if split is None or not self.is_undivided:
            return whole
        is_test = np.array([_is_held_out(file) for file in files.files])
        if is_test.all() or not is_test.any():
            raise ValueError(f"{folder} has too few images to hold some out. Put them in folders train and test.")
        return whole.take(np.flatnonzero(is_test == (split == "test")))

    def _folder(self, split: str) -> Path | None:
        present = {name.lower(): name for name in class_folders(self.path)}
        folders = (self.path / present[name] for name in _SPLITS[split] if name in present)
        return next((folder for folder in folders if class_folders(folder)), None)  # A class may be called "train".


def record_images(run: Path, source: ImageSource) -> None:
    """Store how a run reads its folder of images, unless an earlier run's network is there."""
    if source.dataset != "folder" or any(run.glob("*.safetensors")):
        return
    images = source.read(None)
    divided = {"path": str(source.path.resolve()), "digest": _files_digest(images)} if source.is_undivided else None
    content = {"classes": source.class_names, "shape": images.shape, "divided": divided}
    write_document(run / IMAGES, "images", 1, content)


def read_test_images(source: ImageSource, run: Path | None) -> ImageSet:
    """The test images, read as the run read its own. Of the folder that it divided, only the part that it held out."""
    if source.dataset != "folder" or run is None or not (run / IMAGES).is_file():
        return source.read(None)
    stored = read_document(run / IMAGES, "images", 1)
    try:
        channels, *size = stored["shape"]
        names = stored["classes"]
        divided = stored["divided"] or {}
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{run / IMAGES} is damaged: {error!r}.") from None
    source = replace(source, size=source.size or size, channels=source.channels or channels, class_names=names)
    whole = source.read(None)
    if not (divided and source.is_undivided):
        return whole
    is_same = divided.get("path") == str(source.path.resolve())
    return source.read("test") if is_same or divided.get("digest") == _files_digest(whole) else whole


def _files_digest(images: ImageSet) -> str:
    """Of the names and sizes of the files on the training side, by which a folder that has moved is known again."""
    assert isinstance(images.data, ImageFolder)
    files = [file for file in images.data.files if not _is_held_out(file)]
    return hashlib.sha256(ascii(sorted((file.name, file.stat().st_size) for file in files)).encode()).hexdigest()


def _is_held_out(file: Path) -> bool:
    return hashlib.sha256(ascii(file.name).encode()).digest()[0] < 256 * _TEST_SHARE
