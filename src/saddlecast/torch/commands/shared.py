"""What the commands on images share: their options, and the checks that they make before any long work."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from saddlecast._io.run_folder import prepare_folder
from saddlecast.torch._attacks.ascent import attacking
from saddlecast.torch._data.image_folder import ImageFolder
from saddlecast.torch._data.image_sets import ImageSet, ImageSource
from saddlecast.torch._data.samples import check_labels, in_batches
from saddlecast.torch._networks import NETWORKS
from saddlecast.torch._reports.page import REPORT_FILES
from saddlecast.torch._threat import ThreatModel
from saddlecast.torch._training.record import Training, read_record

# Cited: Zhang, Xiao, Sun and Luo (2020) attack MNIST at radii up to 0.4.
_USUAL_RADII = {("mnist", "linf"): [0, 0.1, 0.2, 0.3, 0.4]}


@dataclass(frozen=True, kw_only=True)
class NetworkOptions:
    """The options of both `train-network` and `evaluate-network`. Their `--help` describes each."""

    data: Path
    dataset: str | None
    image_size: int | None
    channels: int | None
    test_images: int
    builder: str | None
    weights: Path | None
    radius: float | None
    norm: str | None
    compare: Sequence[Path]
    time_limit: float | None
    device: str
    seed: int
    out: Path

    def image_source(self) -> ImageSource:
        return ImageSource.of(self.dataset, self.data, self.image_size, self.channels)

    def prepare_out(self) -> None:
        """Raise now, rather than after the work, if the report cannot be written or would replace an input."""
        prepare_folder(self.out, REPORT_FILES, inputs=[self.data, self.weights])


def usual_radii(dataset: str, norm: str) -> list[float] | None:
    """The radii at which papers attack this data set, if there are any."""
    return _USUAL_RADII.get((dataset, norm))


def read_runs(folders: Sequence[Path]) -> dict[str, Training]:
    """The runs' records, under names that tell them apart."""
    paths = list(dict.fromkeys(folder.resolve() for folder in folders))
    has_distinct_names = len({path.name for path in paths}) == len(paths)
    runs = {}
    for path in paths:
        name = path.name if has_distinct_names else str(path)
        run = read_record(path)
        runs[f"{name} ({run.recipe.method})"] = run
    return runs


def check_fit(model: nn.Module, images: ImageSet) -> list[str] | None:
    """Refuse images or classes that the model was not built for. Return the class names, if each output has one."""
    if isinstance(model, tuple(NETWORKS.values())) and model.shape != images.shape:
        raise ValueError(f"The network takes images of shape {model.shape}, not {images.shape}.")
    classes = _count_outputs(model, images)
    if isinstance(images.data, ImageFolder) and classes != images.classes:
        raise ValueError(
            f"The model has {classes} classes, and the folder has {images.classes}. Its outputs must stand for the "
            "subfolders in sorted order. A class with no images needs an empty one."
        )
    check_labels(images.labels, classes, "The test labels")
    if images.class_names and len(images.class_names) == classes:
        return images.class_names
    return None


def _count_outputs(model: nn.Module, images: ImageSet) -> int:
    with attacking(model, ThreatModel(0, "linf", (0, 1))) as attacker:
        classifier = attacker.classifier
        first_images, _ = next(in_batches(images.data, 2))
        try:
            return classifier.logits(classifier.placed(first_images)).shape[1]
        except (RuntimeError, AssertionError) as error:
            advice = " See --image-size and --channels." if isinstance(images.data, ImageFolder) else ""
            reason = str(error).partition("\n")[0].rstrip(".")
            raise ValueError(f"The model fails on images of shape {images.shape}: {reason}.{advice}") from error
