"""Models, loaders and folders as people really have them."""

import copy
import itertools

import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset, default_collate, get_worker_info

from saddlecast import SaddlecastWarning
from saddlecast.torch import Recipe, _distributed, evaluate, load_network, train
from saddlecast.torch._files import read_tree
from saddlecast.torch._training.batches import Batches

SHORT = Recipe(radius=0.01, epochs=2, batch_size=20, precision="float32")
SMOOTHED = Recipe(radius=0.01, method="smoothed-gda", epochs=2, attack_steps=1, precision="float32")


@pytest.fixture
def rows():
    points = torch.rand(40, 4)
    return points, (points[:, 0] > 0.5).long()


def one_epoch(data):
    batches = Batches(data, batch_size=20, seed=0, device=torch.device("cpu"))
    return list(batches.between(0, batches.per_epoch))


@pytest.mark.parametrize(
    "part", [lambda wide: wide[:, :4], lambda wide: wide[:, ::2], lambda wide: wide.view(8, 2)[:4].T]
)
def test_a_weight_that_is_a_view_trains_as_its_copy_does_and_alone(rows, part):
    wide, sliced = torch.randn(2, 8), nn.Linear(4, 2)
    plain, expected = copy.deepcopy(sliced), wide.clone()
    sliced.weight = nn.Parameter(part(wide))
    plain.weight = nn.Parameter(part(wide).contiguous())
    for model in (sliced, plain):
        train(model, rows, SHORT, seed=0)
    part(expected).copy_(plain.weight.detach())
    torch.testing.assert_close(wide, expected)


def test_a_complex_weight_is_trained(rows):
    model = nn.Linear(4, 2)
    model.gain = nn.Parameter(torch.ones(3, dtype=torch.complex64))
    model.register_forward_pre_hook(lambda layer, x: torch.fft.irfft(torch.fft.rfft(x[0]) * layer.gain))
    assert train(model, rows, SHORT, seed=0).success
    assert (model.gain != 1).all()


def test_lazy_layers_get_the_rates_of_their_real_shapes():
    model = nn.LazyLinear(2)
    loader = DataLoader(TensorDataset(torch.rand(20, 64), torch.arange(20) % 2), 20)
    seen = []
    model.register_forward_hook(lambda layer, *_: seen.append(layer.weight.detach().clone()))
    train(model, loader, Recipe(radius=0.01, epochs=1, schedule="constant", precision="float32"))
    assert (model.weight - seen[0]).abs().max().item() == pytest.approx(0.02 * (16 / 64) ** 0.5, rel=1e-3)


class Stream(IterableDataset):
    def __init__(self, rows, claimed):
        self.rows, self.claimed = rows, claimed

    def __len__(self):
        return self.claimed

    def __iter__(self):
        worker = get_worker_info()
        numbers = itertools.count() if self.rows is None else range(self.rows)
        if worker:
            numbers = numbers[worker.id :: worker.num_workers]
        return ((torch.zeros(2), 0, number) for number in numbers)


@pytest.mark.parametrize(
    ("stream", "options", "images"),
    [
        pytest.param(Stream(60, 60), {"num_workers": 2}, 60, marks=pytest.mark.slow),
        pytest.param(Stream(60, 60), {"num_workers": 2, "drop_last": True}, 40, marks=pytest.mark.slow),
        (Stream(90, 60), {}, 90),
        (Stream(30, 60), {}, 30),
        (Stream(None, 60), {}, 60),
    ],
)
@pytest.mark.filterwarnings("ignore:Length of IterableDataset", "ignore:This DataLoader will create")
def test_an_epoch_of_a_stream_is_all_that_it_gives_unless_it_is_endless(stream, options, images):
    positions = torch.cat([batch.positions for batch in one_epoch(DataLoader(stream, 20, **options))])
    assert len(positions) == len(positions.unique()) == images


def test_samples_with_names_for_keys_keep_their_own_weights(rows, tmp_path):
    samples = {f"scan-{row}.png": sample for row, sample in enumerate(zip(*rows, strict=True))}
    train(nn.Linear(4, 2), DataLoader(samples, 20, sampler=sorted(samples)), SMOOTHED, folder=tmp_path)
    table = read_tree(tmp_path / "checkpoint.safetensors", "checkpoint")["state"]["objective"]
    assert table["classes"][:40, 0].tolist() == rows[1].tolist()


@pytest.mark.parametrize("change", [lambda samples: samples[1:], lambda samples: sorted(samples, key=lambda s: s[1])])
def test_a_collate_that_drops_or_sorts_samples_never_mixes_up_their_positions(rows, change):
    loader = DataLoader(TensorDataset(*rows), 20, collate_fn=lambda samples: default_collate(change(samples)))
    assert train(nn.Linear(4, 2), loader, SHORT).success
    with pytest.warns(SaddlecastWarning, match="start afresh"):
        assert train(nn.Linear(4, 2), loader, SMOOTHED).success
    with pytest.raises(ValueError, match="must keep every sample, in order"):
        train(nn.Linear(4, 2), loader, Recipe(radius=0.01, worst="group"), groups=rows[1])


def test_a_third_item_that_is_no_position_does_not_disturb_pgd_training(rows):
    assert train(nn.Linear(4, 2), [(*rows, ["name.png"] * 40)], SHORT).success


def test_a_data_frame_gives_the_figures_of_its_numbers(rows):
    points, labels = rows
    points[:, 3] = points[:, 3].round()
    frame = pd.DataFrame(points.numpy()).astype({3: bool})
    model = nn.Linear(4, 2)
    assert train(model, (frame, pd.Series(labels.numpy())), SHORT).success
    model.load_state_dict({"weight": torch.tensor([[0, 0, 0, 0], [1, 0, 0, 0.02]]), "bias": torch.tensor([0.5, 0])})
    forms = [(points, labels), (frame, pd.Series(labels.numpy()))]
    first, second = (evaluate(model, data, radius=0.05, norm="linf", attacks="fgsm").robust for data in forms)
    assert first.tolist() == second.tolist()


@pytest.mark.parametrize("resume", [False, True])
def test_a_folder_takes_one_run_at_a_time(rows, tmp_path, resume):
    def second_run(step, _):
        with pytest.raises(FileExistsError, match="Another run is training"):
            train(nn.Linear(4, 2), rows, SHORT, folder=tmp_path, resume=resume)

    model = nn.Linear(4, 2)
    assert train(model, rows, SHORT, folder=tmp_path, callback=second_run).success
    assert torch.equal(load_network(tmp_path, model=nn.Linear(4, 2)).weight, model.weight)
    assert {path.name for path in tmp_path.iterdir()} == {
        "checkpoint.safetensors",
        "network.safetensors",
        "training.json",
    }


def test_the_gpu_is_set_in_a_group_that_the_user_made(monkeypatch):
    chosen = []
    monkeypatch.setattr(_distributed, "world_size", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    _distributed.join_group(torch.device("cuda:1"))
    assert chosen == [torch.device("cuda:1")]
