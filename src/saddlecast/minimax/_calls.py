"""Calls of a user's function, and checks on what it returns."""

from collections.abc import Callable

import numpy as np

from saddlecast._core.checks import Array

from ._autograd import without_tensors


class NotFiniteError(ArithmeticError):
    """A trial point, or what the user's function gave there, holds NaN or infinity. The text names which."""


class CountedFunction:
    """A user's function, which only ever sees copies of finite points."""

    def __init__(self, name: str, function: Callable[..., object], args: tuple = ()) -> None:
        if not callable(function):
            raise TypeError(f"{name} must be a function, not {function!r:.80}.")
        self._name = name
        self._function = function
        self._args = args
        self.calls = 0

    def __call__(self, *points: np.ndarray) -> object:
        for point in points:
            require_finite("An iterate", point)
        self.calls += 1
        try:
            return self._function(*[point.copy() for point in points], *self._args)
        except OverflowError as error:  # The math module raises this where NumPy returns infinity.
            raise NotFiniteError(self._name) from error


def real_array(name: str, value: object) -> Array:
    """A private float64 copy of what a user's function returned."""
    try:
        array = np.asarray(without_tensors(value))
    except ValueError:
        raise ValueError(f"{name} returned entries of different shapes: {value!r:.80}.") from None
    if array.dtype.kind not in "fiub":
        raise TypeError(f"{name} must return an array of real numbers, not {value!r:.80}.")
    return array.astype(np.float64, order="C")


def checked_gradient(name: str, value: object, start_name: str, point: Array) -> Array:
    """A finite gradient in the shape of `point`. With one variable, a plain number will do."""
    gradient = real_array(name, value)
    if gradient.shape != point.shape and not gradient.size == point.size == 1:
        raise ValueError(f"{name} returned shape {gradient.shape}, but {start_name} has shape {point.shape}.")
    return require_finite(name, gradient.reshape(point.shape))


def require_finite(name: str, array: Array) -> Array:
    if not np.isfinite(array).all():
        raise NotFiniteError(name)
    return array
