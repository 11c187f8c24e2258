"""Smoothed-GDA with steps that adapt, restarted from any point on offer that is nearer to stationary."""

import copy
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from saddlecast.minimax._calls import NotFiniteError
from saddlecast.minimax._game import Game, Point, length
from saddlecast.minimax._pace import Pace
from saddlecast.minimax._shortcut import Shortcut

_TRIALS = 50
# How many iterations pass between tries of a shortcut, and between looks at the average.
_SHORTCUT_EVERY, _REVIEW_EVERY = 2, 16


class _Epoch:
    """The iterates since the last restart."""

    def __init__(self, first: Point) -> None:
        self.first = first
        self.mean_x, self.mean_y = first.x, first.y
        self.count, self.path, self._total = 0, 0.0, 0.0
        self.last_error = math.inf

    def add(self, old: Point, new: Point, weight: float) -> None:
        self.count += 1
        self.path += length(new.z - old.z)
        self._total += weight
        self.mean_x = self.mean_x + weight / self._total * (new.x - self.mean_x)
        self.mean_y = self.mean_y + weight / self._total * (new.y - self.mean_y)


class Adaptive:
    """The iterates. They end when no step can be taken, or when rounding is all that still moves them.

    Each is one step of Smoothed-GDA, from the one before it or from a better point: a shortcut, or the average.
    """

    def __init__(self, game: Game) -> None:
        self._game, self._pace = game, Pace.at(game.start)
        self._shortcut, self._epoch = Shortcut(game.start), _Epoch(game.start)
        self._linear = False

    def __iter__(self) -> Iterator[Point]:
        point, done, reviewed = self._game.start, 0, self._game.start
        while new := self._advance(point, self._pace, doubt=done % _REVIEW_EVERY == 0):
            done += 1
            self._epoch.add(point, new, math.sqrt(self._pace.primal) * math.sqrt(self._pace.dual))
            point = self._try_shortcut(new) if done % _SHORTCUT_EVERY == 0 else new
            if done % _REVIEW_EVERY == 0:
                point = self._review(point, done)
            yield point
            if done % (16 * _REVIEW_EVERY) == 0:
                if all(length(a - b) <= 1e-14 * length(a) for a, b in [(point.x, reviewed.x), (point.y, reviewed.y)]):
                    return
                reviewed = point

    def _advance(self, point: Point, pace: Pace, *, doubt: bool = False) -> Point | None:
        """One step, shortened until it is sound. While f seems linear in y, and there is no doubt, it saves a call."""
        game = self._game
        for _ in range(_TRIALS):
            try:
                x = game.descend(point, smoothing=1 / pace.primal, primal=pace.primal)
                ascent = slope = game.grad_y(x, point.y)
                y = game.y_set.project(point.y + pace.dual * ascent)
                if (doubt or not self._linear) and not np.array_equal(y, point.y):
                    slope = game.grad_y(x, y)
                    self._linear = np.array_equal(slope, ascent)
                new = game.point(x, y, point.z + pace.averaging * (x - point.z), slope)
                if pace.judge(point, new, ascent):
                    return new
            except NotFiniteError:
                pace.back_off()
            point, doubt = replace(point, z=point.x), True
        return None

    def _try_shortcut(self, point: Point) -> Point:
        pace, error = self._pace, self._pace.error(point)
        guess = self._shortcut.guess(point, pace.primal, pace.dual)
        if guess is None:
            return point
        with suppress(NotFiniteError):
            found = self._game.start_at(*guess)
            if error <= pace.error(found) < 1e3 * error:
                # A straight line leaves a curved valley, and two steps are enough to come back down into it.
                scout = copy.copy(pace)
                for _ in range(2):
                    found = self._advance(found, scout) or found
            if pace.error(found) < error:
                self._shortcut.succeed(found)
                return found
        self._shortcut.fail()
        return point

    def _review(self, point: Point, done: int) -> Point:
        """The point to go on from. The rules for ending an epoch are those of PDLP (Applegate and others, 2021)."""
        pace, epoch, best = self._pace, self._epoch, point
        with suppress(NotFiniteError):
            best = min(point, self._game.start_at(epoch.mean_x, epoch.mean_y), key=pace.error)
        error, first_error = pace.error(best), pace.error(epoch.first)
        if not (error < 0.2 * first_error or epoch.last_error < error < 0.8 * first_error or epoch.count > 0.36 * done):
            epoch.last_error = error
            return point
        circling = error > 0.8 * first_error and epoch.path > 4 * length(point.z - epoch.first.z)
        pace.review(length(best.x - epoch.first.x), length(best.y - epoch.first.y), circling=circling)
        self._epoch = _Epoch(best)
        return best
