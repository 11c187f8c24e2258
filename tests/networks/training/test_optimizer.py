import copy
import io

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from torch import nn

from saddlecast import SaddlecastWarning, minimax
from saddlecast.torch import SmoothedGDA, project_simplex

RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal(size=(3, 4)), RANDOM.normal(size=(4, 4))
X0, Y0 = np.array([0.3, -2.0, 0.5, 0.1]), np.array([1.0, 0.5, 0.0])  # Both start outside their sets.


class Game:
    """f = yᵀ sin(Ax) + ‖Bx‖²/20, with x in a box and y on the simplex."""

    def __init__(self, primal=None, *, blocks=1, **settings):
        self.parts = [part.clone().requires_grad_() for part in torch.tensor(X0).chunk(blocks)]
        self.y = torch.tensor(Y0, requires_grad=True)
        groups = [{"params": [part]} for part in self.parts]
        defaults = {"dual_lr": 0.3, "smoothing": 1.5, "averaging": 0.4, "project": lambda x: x.clamp(-0.6, 0.6)}
        settings = defaults | {"dual_project": project_simplex, "lr": None if primal else 0.1} | settings
        self.optimizer = SmoothedGDA(primal(groups) if primal else groups, [self.y], **settings)

    def closure(self):
        self.optimizer.zero_grad()
        x = torch.cat(self.parts)
        value = self.y @ (torch.tensor(A) @ x).sin() + (torch.tensor(B) @ x).square().sum() / 20
        value.backward()
        return value

    def run(self, steps):
        path = []
        for _ in range(steps):
            self.optimizer.step(self.closure)
            path.append(torch.cat([*self.parts, self.y]).detach().numpy())
        return np.array(path)


@pytest.mark.parametrize("blocks", [1, 2])
@pytest.mark.parametrize("sets", [{}, {"project": minimax.sets.Box(-0.6, 0.6), "dual_project": minimax.sets.Simplex()}])
def test_matches_solve_step_for_step(blocks, sets):
    expected = []
    with pytest.warns(SaddlecastWarning):
        minimax.solve(
            lambda x, y: A.T @ (y * np.cos(A @ x)) + B.T @ B @ x / 10,
            lambda x, y: np.sin(A @ x),
            X0,
            Y0,
            x_set=minimax.sets.Box(-0.6, 0.6),
            y_set=minimax.sets.Simplex(),
            steps=minimax.Steps(smoothing=1.5, primal=0.1, dual=0.3, averaging=0.4),
            blocks=None if blocks == 1 else [[0, 1], [2, 3]],
            tol=0,
            max_iterations=30,
            callback=lambda state: expected.append(np.concatenate([state.x, state.y])),
        )
    np.testing.assert_allclose(Game(blocks=blocks, **sets).run(30), expected, atol=1e-12)


@pytest.mark.parametrize("primal", [None, lambda groups: torch.optim.Adam(groups, 0.1)])
def test_the_smoothing_term_changes_the_iterates(primal):
    plain = Game(primal, smoothing=0).run(10)
    assert np.abs(Game(primal).run(10) - plain).max() > 0.01
    np.testing.assert_allclose(Game(primal, averaging=1).run(10), plain, atol=1e-14)


def test_smoothing_solves_the_bilinear_game_on_which_plain_gda_cycles():
    def distance(smoothing):
        x, y = torch.ones(1, requires_grad=True), torch.ones(1, requires_grad=True)
        optimizer = SmoothedGDA([x], [y], lr=1, dual_lr=1, smoothing=smoothing, averaging=0.5)
        for _ in range(60):
            optimizer.step(lambda: (optimizer.zero_grad(), (x * y).sum().backward())[1])
        return x.item() ** 2 + y.item() ** 2

    assert distance(1) < 1e-12
    assert distance(0) > 0.5


def test_adam_descends_the_smoothed_function():
    x, twin = (torch.tensor(X0, requires_grad=True) for _ in range(2))
    optimizer = SmoothedGDA(torch.optim.Adam([x], 0.1), smoothing=2, averaging=0.3)
    adam, anchor = torch.optim.Adam([twin], 0.1), torch.tensor(X0)
    for _ in range(10):
        x.grad = twin.grad = None
        (x.cos().sum() + twin.cos().sum() + (twin - anchor).square().sum()).backward()
        optimizer.step()
        adam.step()
        anchor += 0.3 * (twin.detach() - anchor)
    torch.testing.assert_close(x, twin)


def test_lbfgs_takes_the_proximal_step():
    x = torch.zeros(1, dtype=torch.float64, requires_grad=True)
    optimizer = SmoothedGDA(torch.optim.LBFGS([x], line_search_fn="strong_wolfe"), smoothing=3, averaging=0.5)

    def closure():
        optimizer.zero_grad()
        (value := (x - 1).square().sum() / 2).backward()
        return value

    assert optimizer.step(closure).item() == 0.5
    assert x.item() == pytest.approx(1 / 4)


def test_sparse_gradients_move_only_their_rows():
    table = nn.Embedding(4, 2, sparse=True)
    before = table.weight.detach().clone()
    optimizer = SmoothedGDA(torch.optim.SparseAdam(table.parameters(), 0.1), smoothing=1, averaging=0.5)
    for _ in range(3):
        optimizer.zero_grad()
        table(torch.tensor([1, 1, 3])).sum().backward()
        optimizer.step()
    assert (table.weight != before).any(1).tolist() == [False, True, False, True]


@pytest.mark.parametrize("on_primal", [False, True])
def test_a_resumed_run_equals_an_unbroken_one(on_primal):
    def start():
        game = Game(lambda groups: torch.optim.Adam(groups, 0.1), blocks=2)
        return game, torch.optim.lr_scheduler.StepLR(game.optimizer.primal if on_primal else game.optimizer, 2, 0.7)

    def run(game, scheduler):
        return [(game.run(1), scheduler.step())[0] for _ in range(5)]

    first, second = start(), start()
    run(*first)
    torch.save([first[0].parts, first[0].optimizer.state_dict(), first[1].state_dict()], file := io.BytesIO())
    parts, optimizer, scheduler = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    for part, saved in zip(second[0].parts, parts, strict=True):
        part.data.copy_(saved)
    second[0].optimizer.load_state_dict(optimizer)
    second[1].load_state_dict(scheduler)
    np.testing.assert_array_equal(run(*second), run(*first))
    rates = [group["lr"] for group in second[0].optimizer.param_groups]
    assert rates == pytest.approx([0.1 * 0.7**5] * 2 + [0.3 if on_primal else 0.3 * 0.7**5])


def test_a_state_without_the_dual_variables_is_refused():
    optimizer = Game().optimizer
    with pytest.raises(ValueError, match="no anchors or dual variables"):
        optimizer.load_state_dict(optimizer.primal.state_dict())
    with pytest.raises(ValueError, match="shapes"):
        optimizer.load_state_dict(optimizer.state_dict() | {"dual": []})


def test_a_gradient_scaler_changes_nothing_and_skips_overflows():
    def run(scaler):
        x, y = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
        optimizer = SmoothedGDA([x], [y], lr=0.1, dual_lr=0.2, smoothing=1, averaging=0.5)
        for factor in (1, torch.inf, 1, 1) if scaler.is_enabled() else (1, 1, 1):
            optimizer.zero_grad()
            scaler.scale(factor * x @ y).backward()
            scaler.step(optimizer)
            scaler.update()
        return torch.cat([x, y]).detach()

    torch.testing.assert_close(run(torch.amp.GradScaler("cpu")), run(torch.amp.GradScaler("cpu", enabled=False)))


def test_a_group_added_later_has_its_own_settings_and_survives_a_copy():
    x, extra = torch.ones(1, requires_grad=True), torch.ones(1, requires_grad=True)
    optimizer = SmoothedGDA([x], lr=0.1, smoothing=1, averaging=0.5)
    optimizer.add_param_group({"params": [extra], "lr": 0.5, "project": lambda value: value.clamp(min=0.6)})
    optimizer = copy.deepcopy(optimizer)
    x, extra = (group["params"][0] for group in optimizer.param_groups)
    (x + extra).backward()
    optimizer.step()
    assert [x.item(), extra.item()] == pytest.approx([0.9, 0.6])


def test_it_makes_nothing_on_another_device():
    x, y = (torch.ones(3, device="meta", requires_grad=True) for _ in range(2))
    optimizer = SmoothedGDA([x], [y], lr=0.1, dual_lr=1, smoothing=1, averaging=0.5, dual_project=project_simplex)
    (x @ y).backward()
    optimizer.step()
    assert optimizer.state[x]["anchor"].is_meta


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"lr": None}, "lr is missing"),
        ({"dual_lr": None}, "dual_lr must be a number"),
        ({"smoothing": -1}, "smoothing must be at least 0"),
        ({"averaging": 0}, "averaging must be above 0"),
        ({"project": "box"}, "function or a convex set"),
        ({"primal": lambda groups: torch.optim.SGD(groups, 0.1, maximize=True)}, "must descend"),
        ({"primal": lambda groups: torch.optim.SGD(groups, 0.1), "lr": 0.1}, "belongs to the primal"),
    ],
)
def test_bad_settings_are_named(settings, words):
    with pytest.raises((ValueError, TypeError), match=words):
        Game(**settings)


@given(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=8))
def test_the_simplex_projection_meets_its_optimality_conditions(entries):
    point = torch.tensor(entries, dtype=torch.float64)
    weights = project_simplex(point)
    pull = (point - point.max()) - weights
    assert weights.min() >= 0
    assert weights.sum().item() == pytest.approx(1)
    assert pull[weights > 0].min() >= pull.max() - 1e-9  # In the point's own order: nothing is left sorted.
