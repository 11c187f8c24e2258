"""Opens the model files of LightGBM and XGBoost with their own libraries. Neither format holds code."""

import re
from importlib import import_module
from pathlib import Path
from types import ModuleType

from .adapters import is_booster
from .foreign import Model, library_of
from .readers.xgboost import LAST_ROUND

_XGBOOST = re.compile(rb'\s*\{(\s*"|L.{8})learner', re.DOTALL)  # As JSON, or as UBJSON.
_LIGHTGBM = re.compile(rb"tree\r?\n")
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


def open_booster(path: Path) -> Model | None:
    """The `Booster` in a file, whatever its name; or None if the file is of neither library."""
    with path.open("rb") as file:
        opening = file.read(64).removeprefix(_BYTE_ORDER_MARK)
    if _LIGHTGBM.match(opening):
        return _open_lightgbm(path)
    return _open_xgboost(path) if _XGBOOST.match(opening) else None


def input_names(model: Model) -> tuple[list[str], int | None]:
    """The names of a model's columns, if it was fitted with any; and their number, if it says."""
    if not is_booster(model):
        names, count = list(getattr(model, "feature_names_in_", ())), getattr(model, "n_features_in_", None)
    elif library_of(model) == "lightgbm":
        names, count = model.feature_name(), model.num_feature()
    else:
        names, count = model.feature_names or [], model.num_features()
    is_made_up = library_of(model) == "lightgbm" and names == [f"Column_{j}" for j in range(len(names))]
    return [] if is_made_up else names, count


def _open_lightgbm(path: Path) -> Model:
    lightgbm = _library("lightgbm", path)
    text = path.read_text(encoding="utf-8-sig")
    if "\nend of trees" not in text:
        raise ValueError(f"{path} is a LightGBM model that has been cut short.")
    try:
        # Given the trees' sizes, LightGBM reads them in threads, where a damaged one ends the whole process.
        return lightgbm.Booster(model_str=re.sub(r"\ntree_sizes=.*", "", text, count=1))
    except (lightgbm.basic.LightGBMError, ValueError) as error:
        raise ValueError(f"{path} is damaged: LightGBM says {error}") from None


def _open_xgboost(path: Path) -> Model:
    xgboost = _library("xgboost", path)
    try:
        booster = xgboost.Booster(model_file=bytearray(path.read_bytes().removeprefix(_BYTE_ORDER_MARK)))
    except ValueError:
        raise ValueError(f"{path} is damaged, or is too new for XGBoost {xgboost.__version__}.") from None
    if booster.attr("scikit_learn"):  # The estimator that saved it stops at its best round. A `Booster` does not.
        booster.set_attr(**{LAST_ROUND: booster.attr("best_iteration")})
    return booster


def _library(name: str, path: Path) -> ModuleType:
    try:
        return import_module(name)
    except ModuleNotFoundError:
        raise ModuleNotFoundError(f"{path} is a model of {name}, so opening it needs: pip install {name}") from None
