"""Reads each library's trees as a `TreeEnsemble` that sends every number the way the library itself does."""

from saddlecast._tabular.audit.foreign import Model

from .base import Reader
from .lightgbm import LightGBMReader
from .saddlecast import OwnReader
from .sklearn import BoostingReader, ForestReader, HistogramReader
from .xgboost import XGBoostReader

READERS: tuple[type[Reader], ...] = (
    OwnReader,
    LightGBMReader,
    XGBoostReader,
    ForestReader,
    BoostingReader,
    HistogramReader,
)


def find_reader(model: Model) -> type[Reader] | None:
    """The reader of this kind of model, if there is one. A user's subclass may do anything, and has none."""
    return next((reader for reader in READERS if reader.reads(model)), None)
