"""How many rows `certify` proves, and how fast. Times are CPU seconds on one thread.

python benchmarks/certification.py table MNIST_DIR CACHE_DIR    small networks, which are trained into CACHE_DIR
python benchmarks/certification.py crown MNIST_DIR CACHE_DIR    CROWN on the CNN, against dense matrices
python benchmarks/certification.py run MNIST_DIR RUN_DIR        1,000 images, on a network from train-network
"""

import resource
import sys
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

import torch
from _small_networks import mnist, network
from _timing import compare, timed
from torch import Tensor, nn

from saddlecast.torch import certify, evaluate, load_network

SETTINGS = [  # The network, the norm, the radius and the time limit.
    ("MLP", "linf", 0.01, 2),
    ("MLP", "linf", 0.02, 5),
    ("MLP", "linf", 0.03, 30),
    ("CNN", "linf", 0.05, 5),
    ("CNN", "linf", 0.1, 40),
    ("table", "linf", 0.25, 3),
    ("MLP", "l2", 0.25, 3),
    ("CNN", "l2", 0.5, 10),
]
cpu_timed = partial(timed, clock=time.process_time)


def table(data: Path, cache: Path) -> None:
    print("| network | norm | radius | default | s | time limit | proved | broken | unknown |")
    for name, norm, radius, limit in SETTINGS:
        model, rows = network(name, data, cache)
        prove = partial(certify, model, rows, radius=radius, norm=norm, bounds=None if name == "table" else (0, 1))
        seconds, quick = cpu_timed(prove)
        patient = prove(time_limit=limit)
        cells = [name, norm, radius, quick.certified.sum(), f"{seconds:.2g}", limit]
        cells += [verdicts.sum() for verdicts in (patient.certified, patient.broken, patient.unknown)]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


@torch.no_grad()
def as_matrices(model: nn.Sequential, shape: torch.Size) -> list[tuple[Tensor, Tensor]]:
    """The weight and bias of each stretch between ReLUs, found by running it on zero and on every unit vector."""
    cuts = [-1, *(place for place, layer in enumerate(model) if isinstance(layer, nn.ReLU)), len(model)]
    matrices = []
    for start, end in pairwise(cuts):
        stretch = model[start + 1 : end]
        bias = stretch(torch.zeros(1, *shape, dtype=torch.float64))
        columns = stretch(torch.eye(shape.numel(), dtype=torch.float64).view(-1, *shape)) - bias
        matrices.append((columns.flatten(1).T.contiguous(), bias.flatten()))
        shape = bias.shape[1:]
    return matrices


def dense_crown(matrices: list[tuple[Tensor, Tensor]], lower: Tensor, upper: Tensor, label: int) -> float:
    """CROWN for one image, with no allowance for rounding. It too narrows only the units that intervals leave open."""
    ranges: list[tuple[Tensor, Tensor]] = []

    def least(rows: Tensor, offset: Tensor) -> Tensor:
        for (weight, bias), (low, high) in reversed(list(zip(matrices, ranges, strict=False))):
            chord = high.relu() / (high.relu() + (-low).relu()).clamp(min=1e-300)
            falling = rows.clamp(max=0) * chord
            rows = rows.clamp(min=0) * chord.round() + falling
            offset = offset + falling @ (-low).relu() + rows @ bias
            rows = rows @ weight
        return rows.clamp(min=0) @ lower + rows.clamp(max=0) @ upper + offset

    low, high = lower, upper
    for weight, bias in matrices[:-1]:
        centre, radius = weight @ (low + high) / 2 + bias, weight.abs() @ (high - low) / 2
        low, high = centre - radius, centre + radius
        if ranges:
            units = (low < 0) & (high > 0)
            low[units] = low[units].maximum(least(weight[units], bias[units]))
            high[units] = high[units].minimum(-least(-weight[units], -bias[units]))
        ranges.append((low, high))
        low, high = low.relu(), high.relu()
    weight, bias = matrices[-1]
    others = torch.arange(len(bias)) != label
    return float(least(weight[label] - weight[others], bias[label] - bias[others]).min())


def crown(data: Path, cache: Path, radius: float = 0.05, count: int = 20) -> None:
    """At this radius nearly every row needs the whole of CROWN: intervals prove none, and few are hopeless."""
    model, (images, labels) = network("CNN", data, cache)
    images, labels = images[:count], labels[:count]
    ours, proof = cpu_timed(lambda: certify(model, (images, labels), radius=radius), repeats=2)
    matrices = as_matrices(model.double(), images.shape[1:])
    boxes = [((image - radius).clamp(min=0), (image + radius).clamp(max=1)) for image in images.double().flatten(1)]
    dense, margins = cpu_timed(
        lambda: [dense_crown(matrices, *box, int(y)) for box, y in zip(boxes, labels, strict=True)]
    )
    note = f"Proved: {proof.certified.sum()} against {sum(m > 0 for m in margins)}."
    compare(f"CROWN on the CNN, {count} rows", ours=ours, baseline=dense, target=4, note=note)


def run(data: Path, folder: Path) -> None:
    model = load_network(folder)
    rows = tuple(column[:1000] for column in mnist(data, "test"))
    proofs = {radius: cpu_timed(partial(certify, model, rows, radius=radius)) for radius in (0.05, 0.1)}
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")  # In kB, on Linux.
    for radius, (seconds, proof) in proofs.items():
        attacked = evaluate(model, rows, radius=radius, norm="linf", attacks=("pgd",))
        contradicted = (proof.certified & ~attacked.robust).sum()
        print(
            f"{proof.message} {seconds:.0f} s.\n"
            f"PGD leaves {attacked.robust_accuracy:.1%}, and breaks {contradicted} proofs."
        )


if __name__ == "__main__":
    jobs = {"table": table, "crown": crown, "run": run}
    if len(sys.argv) != 4 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    torch.set_num_threads(1)
    time.monotonic = time.process_time  # Time limits then count CPU seconds, whatever else the machine is doing.
    jobs[sys.argv[1]](*map(Path, sys.argv[2:]))
