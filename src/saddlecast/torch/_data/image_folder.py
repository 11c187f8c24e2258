"""A folder of image files with one subfolder for each class."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor
from torch.utils.data import Dataset

from saddlecast._core.checks import count
from saddlecast._core.outcome import warn
from saddlecast._core.phrases import listing, plural, suggestion
from saddlecast._io.storage import PathLike

_IMAGES = {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_NOT_IMAGES = {".csv", ".db", ".ini", ".json", ".md", ".txt", ".xml"}  # Passed over with no warning.


class ImageFolder(Dataset[tuple[Tensor, int]]):
    """The files `path/class/…`, each decoded only when it is asked for, as float32 in [0, 1] with channels first.

    A photograph is turned upright as its metadata say, transparency is laid over white, and 16-bit grey keeps its
    depth. Hidden files are passed over.

    Args:
        path: The folder that holds a subfolder for each class.
        size: The side, or (height, width), to which each image is scaled and then cropped about its centre. Without
            it, the images must all have one size.
        channels: 1 or 3. By default 1 only if every file is grey.
        classes: The names in the order of the model's outputs. By default the subfolders' names, sorted. Give a test
            set those of the training set.

    Attributes:
        classes: The class names. A label is a position in this list.
        files: The path of each image.
        targets: The label of each image.
        shape: The channels, height and width of every image.
    """

    def __init__(
        self,
        path: PathLike,
        *,
        size: int | Sequence[int] | None = None,
        channels: int | None = None,
        classes: Sequence[str] | None = None,
    ) -> None:
        folder = Path(path)
        present = class_folders(folder)
        self.classes = present if classes is None else list(classes)
        if unknown := [name for name in present if name not in self.classes]:
            raise ValueError(f"{folder} has the unknown class {unknown[0]!r}. {suggestion(unknown[0], self.classes)}")
        found = [
            (file, label)
            for label, name in enumerate(self.classes)
            if name in present
            for file in _files(folder / name)
        ]
        self.files = [file for file, _ in found if file.suffix.lower() in _IMAGES]
        self.targets = [label for file, label in found if file.suffix.lower() in _IMAGES]
        if not self.files:
            raise ValueError(f"{folder} holds no images in subfolders. Give each class one, as in cat/1.jpg.")
        if others := [file for file, _ in found if file.suffix.lower() not in _IMAGES | _NOT_IMAGES]:
            endings = listing(sorted({file.suffix for file in others}))
            warn(f"Left out {plural(len(others), 'file')} in {folder} with an ending that is not read: {endings}.")
        if channels not in (None, 1, 3):
            raise ValueError(f"channels must be 1 or 3, not {channels!r}.")
        sides = None if size is None else [count("size", side) for side in np.broadcast_to(size, 2).tolist()]
        height, width = sides or _common_size(self.files)
        self.shape = (channels or (1 if all(map(_is_grey, self.files)) else 3), height, width)

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        channels, height, width = self.shape
        with _opened(self.files[index]) as file:
            file.draft(None, (max(height, width),) * 2)  # A large JPEG decodes much faster at a fraction of its size.
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith(("I", "F")):
                white = 1 if image.mode == "F" else 65535
                image = image.convert("F")
            else:
                white = 255
                if image.has_transparency_data:
                    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
                image = image.convert("L" if channels == 1 else "RGB")
            if image.size != (width, height):
                image = ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR)
        pixels = torch.from_numpy(np.atleast_3d(np.asarray(image, np.float32) / white))
        return pixels.permute(2, 0, 1).expand(self.shape).contiguous(), self.targets[index]

    def __repr__(self) -> str:
        return f"<ImageFolder: {plural(len(self), 'image')} of shape {self.shape}, of {listing(self.classes)}>"


def class_folders(path: PathLike) -> list[str]:
    """The names of the subfolders, sorted as torchvision sorts them."""
    return sorted(entry.name for entry in Path(path).iterdir() if entry.is_dir() and not _is_hidden(entry))


def _files(folder: Path) -> Iterator[Path]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if not _is_hidden(entry):
            yield from _files(entry) if entry.is_dir() else [entry]


def _is_hidden(entry: Path) -> bool:
    return entry.name.startswith(".") or entry.name in ("__MACOSX", "__pycache__")


def _common_size(files: Sequence[Path]) -> tuple[int, int]:
    """The height and width that all the images have when upright."""
    sizes: dict[tuple[int, int], Path] = {}
    for file in files:
        with _opened(file) as image:
            # Turning an image decodes it, which a square one is spared.
            width, height = image.size if image.width == image.height else ImageOps.exif_transpose(image).size
        sizes.setdefault((width, height), file)
        if len(sizes) > 1:
            examples = " and ".join(f"{path} is {size[0]}×{size[1]}" for size, path in sizes.items())
            raise ValueError(f"The images differ in size: {examples}. Give one size, or --image-size to a command.")
    return height, width


def _is_grey(file: Path) -> bool:
    with _opened(file) as image:
        return Image.getmodebase(image.mode) == "L"


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        # Given a path, Pillow maps a plain TIFF into memory, and scrambles it if it is stored on its side.
        with path.open("rb") as file, Image.open(file) as image:
            yield image
    except UnidentifiedImageError:
        raise ValueError(f"{path} cannot be read as an image: its format is not known.") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"{path} cannot be read as an image: {error}") from None
