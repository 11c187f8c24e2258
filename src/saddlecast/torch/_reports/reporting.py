"""`report`, which gives a model of one's own the report that the commands write."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from saddlecast._io.storage import PathLike, make_writable_folder
from saddlecast.torch._attacks.accuracy import Evaluation
from saddlecast.torch._data.samples import Data
from saddlecast.torch._threat import Bounds, Radius
from saddlecast.torch._training.record import Training

from .findings import examine


def report(
    model: nn.Module,
    data: Data,
    folder: PathLike,
    *,
    radius: Radius,
    norm: str,
    bounds: Bounds = (0, 1),
    radii: Sequence[Radius] | None = None,
    runs: Training | Mapping[str, Training] | None = None,
    time_limit: float | None = None,
    **options: Any,
) -> Evaluation:
    """Attack and certify a model, and write `report.html` and `evaluation.json` as the commands do.

    The other arguments, and the result, are those of `evaluate`.

    Args:
        folder: Where to write the two files.
        radii: The radii of the table, at which FGSM and PGD run. By default from 0 to twice `radius`.
        runs: What `train` returned, to show the training too. Several go by name, the model's own first.
        time_limit: Seconds to spend on branching at `radius`, as in `certify`.
    """
    from .page import NetworkReport  # Only now, since Matplotlib is slow to import.

    if isinstance(runs, Training):
        runs = {runs.recipe.method: runs}
    make_writable_folder(folder)
    findings = examine(
        model, data, radius=radius, norm=norm, bounds=bounds, radii=radii, time_limit=time_limit, **options
    )
    NetworkReport(findings, runs=runs or {}).save(folder)
    return findings.main.attacked
