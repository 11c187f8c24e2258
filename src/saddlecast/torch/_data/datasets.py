"""Readers for the standard files of MNIST, Fashion-MNIST and CIFAR-10, and for images in an `.npz` file."""

import gzip
import math
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from saddlecast._core.checks import choice, require_memory
from saddlecast._io.storage import PathLike
from saddlecast.torch._threat import ThreatModel

from .samples import check_labels, checked_pair

DATASETS = ("mnist", "fashion-mnist", "cifar10", "npz")
CLASS_NAMES = {
    "fashion-mnist": ["T-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot"],
    "cifar10": ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"],
}
_Array = NDArray[Any]


def read_images(dataset: str, path: PathLike, *, split: str = "train") -> tuple[Tensor, Tensor]:
    """Images in [0, 1], of shape (images, channels, height, width), and their labels. Nothing is downloaded.

    Args:
        dataset: `"mnist"` or `"fashion-mnist"` (the IDX files, gzipped or not), `"cifar10"` (the binary version), or
            `"npz"` (the arrays `x_train`, `y_train`, `x_test` and `y_test`).
        path: The folder of the files, or the `.npz` file.
        split: `"train"` or `"test"`.
    """
    choice("dataset", dataset, DATASETS)
    choice("split", split, ("train", "test"))
    source = Path(path)
    if not source.exists():
        raise FileNotFoundError(f"There is no {source}.")
    pixels, classes = {"cifar10": _cifar, "npz": _npz}.get(dataset, _mnist)(source, split)
    require_memory(f"Reading {source}", 4 * pixels.size, "Train from Python, with a DataLoader.")
    scaled = pixels.astype(np.float32, order="C")
    if pixels.dtype == np.uint8:
        scaled /= 255
    try:
        images, labels = checked_pair(scaled, classes.astype(np.int64))
        # More classes than that are surely identifiers, and would ask for an enormous last layer.
        check_labels(labels, 100_000 if dataset == "npz" else 10)
        return ThreatModel(0, "linf", (0, 1)).checked(images), labels
    except ValueError as error:
        raise ValueError(f"In the {split} set of {source}, {error}") from None


def _mnist(folder: Path, split: str) -> tuple[_Array, _Array]:
    prefix = "train" if split == "train" else "t10k"
    return _idx(folder, f"{prefix}-images", 3)[:, None], _idx(folder, f"{prefix}-labels", 1)


def _idx(folder: Path, stem: str, rank: int) -> _Array:
    name = f"{stem}-idx{rank}-ubyte"
    path = _find_file(folder, name, f"{name}.gz", f"{stem}.idx{rank}-ubyte", f"raw/{name}")
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is truncated or damaged: {error}. Fetch it again.") from None
    start = 4 + 4 * rank
    if content[:4] != bytes([0, 0, 8, rank]) or len(content) < start:
        raise ValueError(f"{path} does not begin as an IDX file of {stem.partition('-')[2]} does.")
    shape = np.frombuffer(content, ">u4", rank, offset=4).tolist()
    if len(content) != start + math.prod(shape):
        raise ValueError(
            f"{path} is truncated or damaged: its header promises {start + math.prod(shape):,} bytes, "
            f"and it has {len(content):,}. Fetch it again."
        )
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)


def _cifar(folder: Path, split: str) -> tuple[_Array, _Array]:
    names = [f"data_batch_{number}.bin" for number in range(1, 6)] if split == "train" else ["test_batch.bin"]
    if any((parent / "test_batch").exists() for parent in (folder, folder / "cifar-10-batches-py")):
        hint = " This is the Python version of CIFAR-10, which is pickled and so is not opened: get the binary version."
    else:
        hint = ""
    paths = [_find_file(folder, name, f"cifar-10-batches-bin/{name}", hint=hint) for name in names]
    longest, record = max(path.stat().st_size for path in paths), 1 + 3 * 32 * 32
    for path in paths:
        if (size := path.stat().st_size) % record or size != longest or not size:
            raise ValueError(
                f"{path} is truncated or damaged: it has {size:,} bytes, where the files should be of one size "
                f"and hold {record:,} bytes for each image. Fetch it again."
            )
    records = np.concatenate([np.fromfile(path, np.uint8) for path in paths]).reshape(-1, record)
    return records[:, 1:].reshape(-1, 3, 32, 32), records[:, 0]


def _npz(path: Path, split: str) -> tuple[_Array, _Array]:
    names = (f"x_{split}", f"y_{split}")
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Name the .npz file itself.")
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            present, arrays = archive.files, [archive[name] for name in names if name in archive]
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise ValueError(f"{path} is truncated, damaged or not an .npz file of numbers: {error}.") from None
    if len(arrays) < 2:
        raise ValueError(f"{path} must hold the arrays {' and '.join(names)}, but it holds {present}.")
    pixels, classes = arrays
    if pixels.ndim not in (3, 4) or pixels.dtype.kind not in "buif":
        raise ValueError(
            f"{names[0]} in {path} must be numbers of shape (images, height, width), with or without an axis of "
            f"channels, but it is {pixels.dtype} of shape {pixels.shape}."
        )
    if classes.dtype.kind not in "buif" or not (np.isfinite(classes).all() and np.all(classes % 1 == 0)):
        raise ValueError(f"{names[1]} in {path} must hold whole numbers, the classes counted from 0.")
    if pixels.ndim == 3:
        pixels = pixels[:, None]
    elif pixels.shape[3] < pixels.shape[1]:
        pixels = pixels.transpose(0, 3, 1, 2)
    return pixels, classes[:, 0] if classes.shape[1:] == (1,) else classes


def _find_file(folder: Path, *names: str, hint: str = "") -> Path:
    for name in names:
        if (folder / name).is_file():
            return folder / name
    raise FileNotFoundError(
        f"There is no {names[0]} in {folder}. Name the folder that holds the data set's files.{hint}"
    )
