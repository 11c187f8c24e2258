"""What `certify` found for each row."""

import csv
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array
from saddlecast._io.run_folder import writing_together
from saddlecast._io.storage import PathLike, write_document
from saddlecast.torch._threat import Bounds, Radius, radius_text

ROUNDING_NOTE = (
    "Even at radius 0 the bounds fail on most images, because of the allowance for the model's own rounding. That is "
    "far smaller without TF32 or bfloat16 products, and smaller still for model.double()."
)
_VERSION = 1


@dataclass(frozen=True, repr=False, eq=False)
class Certificate:
    """Each row is proved robust, broken by a counterexample, or unknown.

    Attributes:
        radius: ε.
        norm: Its norm.
        bounds: The range of the inputs.
        method: `"crown"`, or `"branching"` if there was a time limit.
        margins: For each row, a lower bound over its whole ball on the true class's logit minus the largest other.
            Work on a row stops once that is positive.
        broken: For each row, whether the model was seen to misclassify a point of its ball, perhaps the row itself.
        counterexamples: Those points, in the shape of the data. Rows that are not broken hold NaN.
        clean_accuracy: The accuracy with no attack.
        limited_by_rounding: Whether the allowance for rounding alone defeats most proofs.
        device: The kind of device, such as `"cpu"`, whose arithmetic the proofs cover.
    """

    radius: Radius
    norm: str
    bounds: Bounds
    method: str
    margins: Array
    broken: NDArray[np.bool_]
    counterexamples: NDArray[np.floating]
    clean_accuracy: float
    limited_by_rounding: bool
    device: str

    @property
    def certified(self) -> NDArray[np.bool_]:
        """For each row, whether every point of its ball is proved to get its label."""
        return self.margins > 0

    @property
    def unknown(self) -> NDArray[np.bool_]:
        """For each row, whether it is neither proved nor broken."""
        return ~(self.certified | self.broken)

    @property
    def certified_accuracy(self) -> float:
        """The share of rows certified: a lower bound on the accuracy under any attack."""
        return float(self.certified.mean())

    @property
    def message(self) -> str:
        """The result in a sentence or two."""
        processor = "CPU" if self.device == "cpu" else "GPU"
        sentences = [
            f"On {len(self.margins):,} images: {self.clean_accuracy:.1%} clean, and {self.certified_accuracy:.1%} "
            f"proved robust at {self.norm} radius {radius_text(self.radius)} on a {processor}; "
            f"{self.broken.mean():.1%} are broken and {self.unknown.mean():.1%} unknown."
        ]
        if self.limited_by_rounding:
            sentences.append(ROUNDING_NOTE)
        elif self.unknown.any() and self.method != "branching":
            sentences.append("Give a time_limit to attack and branch on those.")
        return " ".join(sentences)

    def save(self, folder: PathLike) -> None:
        """Write `certificate.json`, each row's verdict in `verdicts.csv`, and `counterexamples.npz`."""
        verdicts = np.select([self.certified, self.broken], ["proved", "broken"], "unknown")
        summary = {"radius": self.radius, "norm": self.norm, "bounds": self.bounds, "method": self.method}
        summary |= {"device": self.device, "rows": len(verdicts), "clean_accuracy": self.clean_accuracy}
        summary |= {verdict: int((verdicts == verdict).sum()) for verdict in ("proved", "broken", "unknown")}
        with writing_together(folder) as scratch:
            write_document(scratch / "certificate.json", "certificate", _VERSION, summary)
            with (scratch / "verdicts.csv").open("w", encoding="utf-8", newline="") as file:
                writer = csv.writer(file)
                writer.writerow(["row", "verdict", "margin"])
                for row, margin in enumerate(self.margins.tolist()):
                    writer.writerow([row, verdicts[row], margin if math.isfinite(margin) else ""])
            rows = np.flatnonzero(self.broken)
            np.savez_compressed(scratch / "counterexamples.npz", rows=rows, inputs=self.counterexamples[rows])

    def __repr__(self) -> str:
        return f"<Certificate: {self.message}>"
