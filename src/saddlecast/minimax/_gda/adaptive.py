"""Smoothed-GDA with adaptive steps, NGMRES acceleration and restarts from the average iterate."""

import copy
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from saddlecast.minimax._calls import NotFiniteError

from .ngmres import NGMRES
from .problem import Iterate, SaddleProblem, norm
from .step_sizes import StepSizeController

_MAX_BACKTRACKS = 50  # Tuned.
_ACCELERATE_EVERY, _CHECK_EVERY = 2, 16  # Iterations between NGMRES steps, and between tests for a restart. Tuned.
# Cited: the restart thresholds in implementations of PDLP.
_SUFFICIENT = 0.2  # The fraction of an epoch's first error at which it always ends.
_NECESSARY = 0.8  # The fraction below which it ends once the error rises again.
_ARTIFICIAL = 0.36  # The fraction of the whole run after which it ends regardless.


class _Epoch:
    """The iterates since the last restart: their weighted mean, and the length of z's path."""

    def __init__(self, first: Iterate) -> None:
        self.first = first
        self.mean_x, self.mean_y = first.x, first.y
        self.count = 0
        self.path = 0.0
        self._total = 0.0
        self.last_error = math.inf

    def add(self, old: Iterate, new: Iterate, weight: float) -> None:
        self.count += 1
        self.path += norm(new.z - old.z)
        self._total += weight
        self.mean_x = self.mean_x + weight / self._total * (new.x - self.mean_x)
        self.mean_y = self.mean_y + weight / self._total * (new.y - self.mean_y)


class AdaptiveGDA:
    """The iterates. They end when no step is accepted, or when only rounding error still moves them."""

    def __init__(self, problem: SaddleProblem) -> None:
        self._problem, self._sizes = problem, StepSizeController.initial(problem.start)
        self._ngmres, self._epoch = NGMRES(problem.start), _Epoch(problem.start)
        self._linear_in_y = False

    def __iter__(self) -> Iterator[Iterate]:
        point = checkpoint = self._problem.start
        done = 0
        while new := self._step(point, self._sizes, recheck=done % _CHECK_EVERY == 0):
            done += 1
            self._epoch.add(point, new, math.sqrt(self._sizes.primal) * math.sqrt(self._sizes.dual))
            point = self._accelerate(new) if done % _ACCELERATE_EVERY == 0 else new
            if done % _CHECK_EVERY == 0:
                point = self._maybe_restart(point, done)
            yield point
            if done % (16 * _CHECK_EVERY) == 0:
                if all(norm(a - b) <= 1e-14 * norm(a) for a, b in [(point.x, checkpoint.x), (point.y, checkpoint.y)]):
                    return
                checkpoint = point

    def _step(self, point: Iterate, sizes: StepSizeController, *, recheck: bool = False) -> Iterate | None:
        """One step, with backtracking. While f seems linear in y, ∇ᵧf(x⁺, y⁺) is evaluated only to `recheck` that."""
        problem = self._problem
        for _ in range(_MAX_BACKTRACKS):
            try:
                x, y, z, ascent = problem.step(point, 1 / sizes.primal, sizes.primal, sizes.dual, sizes.averaging)
                grad_y = ascent
                if (recheck or not self._linear_in_y) and not np.array_equal(y, point.y):
                    grad_y = problem.grad_y(x, y)
                    self._linear_in_y = np.array_equal(grad_y, ascent)
                new = problem.iterate(x, y, z, grad_y)
                if sizes.accept(point, new, ascent):
                    return new
            except NotFiniteError:
                sizes.backtrack()
            point, recheck = replace(point, z=point.x), True
        return None

    def _accelerate(self, point: Iterate) -> Iterate:
        """The NGMRES point if its error is lower, and otherwise this one."""
        sizes, error = self._sizes, self._sizes.error(point)
        candidate = self._ngmres.extrapolate(point, sizes.primal, sizes.dual)
        if candidate is None:
            return point
        with suppress(NotFiniteError):
            found = self._problem.start_at(*candidate)
            if error <= sizes.error(found) < 1e3 * error:
                # Extrapolation leaves a curved valley. Two GDA steps return to it, if the error is under 1e3× (tuned).
                trial_sizes = copy.copy(sizes)
                for _ in range(2):
                    found = self._step(found, trial_sizes) or found
            if sizes.error(found) < error:
                self._ngmres.accept(found)
                return found
        self._ngmres.reject()
        return point

    def _maybe_restart(self, point: Iterate, done: int) -> Iterate:
        """The point to go on from, by the adaptive restart rules of PDLP (Applegate and others, 2021)."""
        sizes = self._sizes
        epoch = self._epoch
        best = point
        with suppress(NotFiniteError):
            best = min(point, self._problem.start_at(epoch.mean_x, epoch.mean_y), key=sizes.error)
        error, first_error = sizes.error(best), sizes.error(epoch.first)
        no_progress = epoch.last_error < error < _NECESSARY * first_error
        if not (error < _SUFFICIENT * first_error or no_progress or epoch.count > _ARTIFICIAL * done):
            epoch.last_error = error
            return point
        cycling = error > _NECESSARY * first_error and epoch.path > 4 * norm(point.z - epoch.first.z)  # Tuned.
        sizes.rebalance(norm(best.x - epoch.first.x), norm(best.y - epoch.first.y), cycling=cycling)
        self._epoch = _Epoch(best)
        return best
