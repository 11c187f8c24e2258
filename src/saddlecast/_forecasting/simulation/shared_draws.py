"""Runs of several settings from one seed. They would all draw the same Gaussian samples, so those are drawn once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array
from saddlecast._forecasting.population.gaussian.samplers import DiagonalSampler
from saddlecast._kernels.generator import Generator
from saddlecast._kernels.jit import aligned, borrowed, kernel, method
from saddlecast._solvers.sgd.rates import Rule
from saddlecast._solvers.sgd.rows import Draw, Sampler, dot

from .assembly import AnyStepper
from .runs import Report, RunInProgress, Simulation, Trajectories
from .steppers import SDEStepper

_BLOCK_NUMBERS = 2**20  # Tuned: a block stays in the last cache, and takes far longer than a call from Python.


class Recorded(NamedTuple):
    """A sampler that gives a block of stored samples in order."""

    rows: NDArray[np.floating]
    targets: Array
    taken: NDArray[np.int64]  # One number: how many it has given.

    @method
    def draw(self, k: int, generator: Generator, x: Array, scratch: Array) -> Draw:
        row, i = self.sample(generator, scratch)
        return row, dot(row, x), self.targets[i], 1.0

    @method
    def sample(self, generator: Generator, out: NDArray[np.floating]) -> tuple[NDArray[np.floating], int]:
        i = self.taken[0]
        self.taken[0] = i + 1
        return self.rows[i], i

    @method
    def teacher_term(self, row: NDArray[np.floating], j: int) -> float:
        return 0.0

    @method
    def target(self, generator: Generator, i: int, teacher_score: float) -> float:
        return self.targets[i]


def sharing(simulations: Sequence[Simulation]) -> list[list[Simulation]]:
    """Sort simulations of one problem into groups that `run_together` takes.

    Rows cost nothing to draw, and an idealised rule costs more than the draws, so each of those stands alone.
    """
    groups: dict[object, list[Simulation]] = {}
    for one in simulations:
        run = one.run
        population = one.population
        fits = run.batch_size * population.columns <= _BLOCK_NUMBERS
        shares = not run.on_rows and run.rates.rule == Rule.TABLE and fits
        key = id(population), run.problem.noise_std, run.batch_size, one.stops[-1]
        groups.setdefault(key if shares else one, []).append(one)
    return list(groups.values())


def run_together(group: Sequence[Simulation], seed: np.random.SeedSequence, report: Report = int) -> list[Trajectories]:
    """The run that each would make alone, up to rounding. All go through one block of samples before the next."""
    leader = group[0]
    if len(group) == 1:
        return [leader(seed, report)]
    columns = leader.population.columns
    batch_size = leader.run.batch_size
    last = int(leader.stops[-1])
    sampler = leader.population.sampler(leader.model.criterion)
    generator = leader.generator(seed)
    steps = min(_BLOCK_NUMBERS // (batch_size * columns), max(last, 1))
    dtype = np.float32 if isinstance(sampler, DiagonalSampler) else np.float64
    rows = aligned(np.zeros((steps * batch_size, columns), dtype))
    block = Recorded(rows, np.empty(len(rows)), np.zeros(1, np.int64))
    runs = [RunInProgress(one, _drawing_from(block, one.new_stepper()), generator, report) for one in group]
    for first in range(0, max(last, 1), steps):
        end = min(first + steps, last)
        _record(sampler, generator, rows[: (end - first) * batch_size], block.targets)
        for run in runs:
            block.taken[0] = 0
            while not run.finished and (run.step < end or end == last):
                run.advance(end - run.step)
        if all(run.finished for run in runs):
            break
    return [run.trajectory() for run in runs]


def _drawing_from(block: Recorded, stepper: AnyStepper) -> AnyStepper:
    assert not isinstance(stepper, SDEStepper)
    return stepper._replace(sampler=block)


@kernel
def _record(sampler: Sampler, generator: Generator, rows: NDArray[np.floating], targets: Array) -> None:
    sampler, generator, rows = borrowed((sampler, generator, rows))
    zeros = np.zeros(rows.shape[1])
    scratch = np.empty(rows.shape[1])
    for i in range(len(rows)):
        row, _, targets[i], _ = sampler.draw(i, generator, zeros, scratch)
        for j in range(zeros.size):
            rows[i, j] = row[j]
