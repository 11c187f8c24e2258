"""Checks on arguments. Each returns the value in its working form, or raises an error that says what to change."""

import math
import numbers
from collections.abc import Collection

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .memory import available_memory
from .phrases import suggestion

Array = NDArray[np.float64]
Indices = NDArray[np.intp]


def real(name: str, value: object, *, low: float = -math.inf, high: float = math.inf) -> float:
    """A finite number in [low, high]."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    number = float(value)
    if not math.isfinite(number):
        raise ValueError(f"{name} must be finite, not {number}.")
    if number < low:
        raise ValueError(f"{name} must be at least {low:g}, not {number:g}.")
    if number > high:
        raise ValueError(f"{name} must be at most {high:g}, not {number:g}.")
    return number


def positive(name: str, value: object) -> float:
    """A finite number above zero."""
    number = real(name, value)
    if number <= 0:
        raise ValueError(f"{name} must be above 0, not {number:g}.")
    return number


def count(name: str, value: object, *, low: int = 1) -> int:
    """A whole number, `low` or more."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if int(value) < low:
        raise ValueError(f"{name} must be at least {low}, not {value}.")
    return int(value)


def finite_array(name: str, value: ArrayLike, *, ndim: int | tuple[int, ...] | None = None) -> Array:
    """A new, non-empty float64 array of finite numbers."""
    try:
        if np.iscomplexobj(value):
            raise TypeError("it holds complex ones")
        array = np.array(value, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be an array of real numbers: {error}.") from None
    allowed = (ndim,) if isinstance(ndim, int) else ndim
    if allowed is not None and array.ndim not in allowed:
        wanted = " or ".join(map(str, allowed))
        raise ValueError(f"{name} must have {wanted} dimension(s), but its shape is {array.shape}.")
    if array.size == 0:
        raise ValueError(f"{name} is empty: its shape is {array.shape}.")
    if not np.isfinite(array).all():
        where = [int(i) for i in np.argwhere(~np.isfinite(np.atleast_1d(array)))[0]]
        bad = np.atleast_1d(array)[tuple(where)]
        raise ValueError(f"{name}{where} is {bad}; every value must be finite (no NaN or infinity).")
    return array


def choice(name: str, value: object, options: Collection[str]) -> str:
    """One of a few names."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"Unknown {name} {value!r}. {suggestion(value, options)}")
    return value


def require_memory(job: str, size: float, hint: str) -> None:
    """Refuse a job that needs `size` bytes when this process has fewer to spare."""
    if size < 2**26:  # Asking the system takes longer than the smallest jobs do.
        return
    available = available_memory()
    if size > available:
        raise ValueError(
            f"{job} needs about {size / 1e9:,.1f} GB of memory, and {available / 1e9:,.1f} GB is available. {hint}"
        )
