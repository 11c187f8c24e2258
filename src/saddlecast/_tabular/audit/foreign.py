"""Names for the user's own objects. They come from any library, so only the checks of an audit say what they can do."""

from typing import Any, TypeAlias

Model: TypeAlias = Any
"""An estimator, a step of a pipeline, a `Booster`, a function, or a part of one of these."""

Inputs: TypeAlias = Any
"""Rows as a model takes them: an array, a sparse matrix, or a frame of pandas or Polars."""


def library_of(thing: object) -> str:
    """The package that defines an object's class."""
    return type(thing).__module__.partition(".")[0]
