"""The two processes of the distributed test. The environment describes the group, as torchrun's does."""

import multiprocessing
import os
import sys
import warnings
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch._dynamo  # Slow to import, so it comes before the fork.
from torch import nn

from saddlecast.torch import ConvNet, Recipe, train


def weights(data, recipe, *middle, start, **options):
    torch.manual_seed(start)
    model = nn.Sequential(nn.Linear(6, 8), *middle, nn.Tanh(), nn.Linear(8, 4)).double()
    train(model, data, recipe, seed=5, **options)
    return model.state_dict()


def work(folder, rank):
    os.environ["RANK"] = str(rank)
    torch.manual_seed(0)
    images, labels = torch.rand(41, 6, dtype=torch.float64), torch.randint(4, (41,))

    # With nothing random in a step, two processes must follow the path of one, and so must share the dual weights.
    even, steady = (
        (images[:40], labels[:40]),
        Recipe(radius=0.1, method="smoothed-gda", epochs=3, batch_size=10, random_start=False),
    )
    bounded = Recipe(radius=0.1, epochs=2, batch_size=10, method="ibp", worst="class", group_rate=0.1, clip_norm=0.1)
    with mock.patch.dict(os.environ, WORLD_SIZE="1"):
        results = {"alone": weights(even, steady, start=0)}
        results["alone, bounded"] = weights(even, bounded, start=0)
    results["together"] = weights(even, steady, start=rank)  # This joins the group, which the later runs use too.
    results["together, bounded"] = weights(even, bounded, start=rank)

    # The last batch does not divide evenly, and only the first process can see the files.
    recipe, own = Recipe(radius=0.1, method="smoothed-gda", epochs=2, batch_size=12), folder / f"run{rank}"
    for name, options in [
        ("unbroken", {}),
        ("stopped", {"folder": own, "callback": lambda step, _: rank == 1 and step == 5}),
        ("resumed", {"folder": own, "resume": True}),
    ]:
        layers = nn.BatchNorm1d(8), nn.Dropout(0.2)
        results[name] = weights((images, labels), recipe, *layers, start=rank, validation=even, **options)
    with warnings.catch_warnings(action="error"):
        train(ConvNet((1, 16, 16), 4), (torch.rand(4, 1, 16, 16), labels[:4]), Recipe(radius=0.1, epochs=2))
    with pytest.raises(FileExistsError):
        weights(even, recipe, start=0, folder=own)

    # A parameter that is never used, wrappers within wrappers, and a batch norm that a shard of one image would break.
    model = nn.Sequential(nn.Linear(6, 4), nn.BatchNorm1d(4)).double()
    model[0].spare = nn.Parameter(torch.zeros(3))
    wrapped = torch.compile(nn.parallel.DistributedDataParallel(model), backend="eager")
    train(wrapped, (images[:5], labels[:5]), Recipe(radius=0.1, epochs=1, batch_size=2, method="pgd"), validation=even)
    assert not model[0].spare.any()
    assert own.exists() == (rank == 0)
    torch.save(results, folder / f"{rank}.pt")


if __name__ == "__main__":
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    workers = [context.Process(target=work, args=(Path(sys.argv[1]), rank), daemon=True) for rank in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(timeout=150)
    assert [worker.exitcode for worker in workers] == [0, 0]
