"""Opens the model and the table of `saddlecast audit`, and gives the table the types that the model was fitted on."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import is_regressor

from saddlecast._core.phrases import listing, plural
from saddlecast._io.storage import PathLike
from saddlecast._io.tables.cells import MISSING_MARKS, MISSING_NUMBER_MARKS, Column, folded, read_column
from saddlecast._io.tables.encoding import Categories, Numbers, Role
from saddlecast._io.tables.reader import Batch, read_batches
from saddlecast._io.tables.sources import open_source
from saddlecast._io.tables.sources.base import FileOptions, Source
from saddlecast._io.tables.validation import Validator
from saddlecast._tabular.models.model_file import load_model
from saddlecast._tabular.threats import Threat
from saddlecast._tabular.threats.tables import spelt_as_in

from .adapters import booster_classes, is_booster
from .foreign import Model
from .forms import has_fractions
from .native_files import input_names, open_booster
from .readers import find_reader
from .structure import Structure


@dataclass(frozen=True)
class AuditedTable:
    """The arguments of `audit`. The rows are indexed by their numbers in the file."""

    name: str
    X: pd.DataFrame
    y: pd.Series
    threat: Threat | None
    notes: list[str]


def open_model(path: Path, *, trust_pickle: bool) -> Model:
    """What `train`, LightGBM or XGBoost wrote or, only if the user says so, a model that joblib or pickle saved."""
    if path.is_file() and (booster := open_booster(path)) is not None:
        return booster
    if path.is_dir() or path.suffix.lower() == ".json":
        return load_model(path)
    if not trust_pickle:
        raise ValueError(
            f"{path} is not a model.json, or a model file of LightGBM or XGBoost. If joblib or pickle saved it, "
            "opening it can run any code: pass --trust-pickle if you trust where it came from."
        )
    try:
        model = joblib.load(path)
    except Exception as error:  # Unpickling can fail in any way.
        raise ValueError(f"{path} could not be unpickled here: {type(error).__name__}: {error}") from None
    if not hasattr(model, "predict"):
        raise ValueError(f"{path} holds a {type(model).__name__}, which has no predict method.")
    return model


def read_table(
    model: Model,
    table: PathLike,
    *,
    target: str,
    threat: Threat | None,
    ignore: Sequence[str],
    missing: str | None,
    **options: Any,
) -> AuditedTable:
    """Read the columns that the model names or, if it names none, all but the target and those to ignore."""
    names, needed = input_names(model)
    source = open_source(table, FileOptions(expected=[target, *names], **options))
    [target] = source.find([target], "which --target names")
    left_out = [target, *source.find(ignore, "which --ignore names")]
    spelt = source.find(names, "which the model needs") or [name for name in source.names if name not in left_out]
    names = names or spelt
    if clash := [name for name in spelt if name in left_out]:
        raise ValueError(f"The model takes the column {clash[0]!r} as an input, so it cannot be the target or ignored.")
    if needed not in (None, len(names)):
        raise ValueError(
            f"The model takes {plural(needed or 0, 'column')}, and {source.name} has {len(names)} beside the target. "
            "Leave out any others with --ignore."
        )

    batches = list(read_batches(source, dict(zip([*names, target], [*spelt, target], strict=True))))
    structure = Structure(model, names)
    reader = None if structure.steps else find_reader(structure.final)
    words = _words(names, batches) if reader else {}
    native = reader.stored_labels(structure.final, words) if reader else {}
    known = [*(native.get(j, structure.labels.get(j)) for j in range(len(names))), getattr(model, "classes_", None)]
    roles = [_role(name, labels, batches) for name, labels in zip([*names, target], known, strict=True)]
    for j in words.keys() - native.keys():  # The trees split it as a number, so the check below names a cell of text.
        roles[j] = Numbers(names[j], 0.0)
    if structure.roles:
        encoder = structure.steps[0]
        roles[:-1] = encoder.columns
        missing = missing or encoder.missing
        encoder.missing = "mean"  # Whichever gaps are left after the check below.
    elif missing == "mean":
        raise ValueError("--missing mean needs a model that `train` wrote. Any other is given the gaps as they are.")
    required = roles if missing in ("error", "drop") else roles[-1:]
    refusal = "Fill it in, or pass --missing drop." if missing == "error" else None
    batches = _checked(source, batches, roles, required, refusal)

    columns = {role.name: _values(source, role, labels, batches) for role, labels in zip(roles, known, strict=True)}
    for j, labels in native.items():  # A label that the trees have never seen counts as missing.
        column = columns[names[j]]
        columns[names[j]] = column.where(column.isin(labels)).astype(pd.CategoricalDtype(labels))
    if known[-1] is None and columns[target].dtype == "category":
        columns[target] = _in_one_spelling(columns[target])
    frame = pd.DataFrame(columns).set_axis(pd.Index(np.concatenate([batch.rows for batch in batches]), name="row"))
    if frame[target].dtype == "category" and _predicts_numbers(model):
        raise ValueError(
            f"{source.name}, row {frame.index[0]}, column {target!r}: the model predicts numbers, and the column "
            f"holds text such as {frame[target].iloc[0]!r}. Remove any unit, or check --target."
        )
    if threat is not None:
        threat = _on_inputs(source, spelt_as_in(source, threat, target), dict(zip(spelt, names, strict=True)))
        threat = threat if structure.roles else _with_whole_numbers(threat, frame)
    return AuditedTable(source.name, frame[names], frame[target], threat, source.notes)


def _in_one_spelling(labels: pd.Series) -> pd.Series:
    """Labels that differ only in case or spacing, all as the commonest of them is written."""
    commonest = {folded(label): label for label in labels.value_counts().index[::-1]}
    return labels.map(lambda label: commonest[folded(label)]).astype("category")


def _predicts_numbers(model: Model) -> bool:
    if is_booster(model):
        return booster_classes(model) is None
    return hasattr(model, "__sklearn_tags__") and is_regressor(model)


def _words(names: list[str], batches: list[Batch]) -> dict[int, list[str]]:
    """The labels of each column that holds text, other than True and False."""
    words = {}
    for j, name in enumerate(names):
        if isinstance(role := _role(name, None, batches), Categories):
            found = {label for batch in batches for label in batch.columns[name].labels(role.marks)[0]}
            if not found <= {"True", "False"}:
                words[j] = sorted(found)
    return words


def _with_whole_numbers(threat: Threat, frame: pd.DataFrame) -> Threat:
    """A file has no types, so a column counts as one of integers if all of its numbers are whole."""
    rules = threat.columns
    for name, rule in rules.items():
        if isinstance(rule, dict) and frame[name].dtype == np.float64 and not has_fractions(frame[name].to_numpy()):
            rule.setdefault("whole", True)
    return threat.with_columns(rules)


def _role(name: str, labels: Sequence[Hashable] | None, batches: list[Batch]) -> Role:
    """A category if the model knows labels for the column or, failing that, if most of its cells are words."""
    if labels is None:
        columns = [batch.columns[name] for batch in batches]
        words = sum(column.has_word(other_than=MISSING_NUMBER_MARKS).sum() for column in columns)
        numbers = sum(np.isfinite(column.numbers).sum() for column in columns)
        return Categories(name, (), (), MISSING_MARKS) if words > numbers else Numbers(name, 0.0)
    levels = _as_read(labels)
    return Categories(name, levels, (), MISSING_NUMBER_MARKS - {level.lower() for level in levels})


def _as_read(labels: Sequence[Hashable]) -> tuple[str, ...]:
    """Labels as the reader would give them, which strips ' Male' and takes '007' for 7."""
    words, codes = read_column(pa.array([str(label) for label in labels], pa.string()), ".").labels(())
    return tuple([*words, ""][code] for code in codes)


def _checked(
    source: Source, batches: list[Batch], roles: list[Role], required: list[Role], refusal: str | None
) -> list[Batch]:
    validator = Validator(source.name, roles, required, refusal, training=False)
    batches = [batch.where(validator.check(batch)) for batch in batches]
    source.notes += validator.notes(dropped="Left out, for a missing value", filled="Given to the model with a gap")
    if not sum(len(batch.rows) for batch in batches):
        raise ValueError(f"Every row of {source.name} has a missing value, so none is left to audit.")
    return batches


def _values(source: Source, role: Role, labels: Sequence[Hashable] | None, batches: list[Batch]) -> pd.Series:
    """A column's numbers; or its labels, spelt as the model has them."""
    columns = [batch.columns[role.name] for batch in batches]
    if isinstance(role, Numbers):
        return pd.Series(np.concatenate([column.numbers for column in columns]))
    texts = pd.Series(np.concatenate([_texts(role, column) for column in columns]))
    if labels is None:
        return texts == "True" if texts.isin(["True", "False"]).all() else texts.astype("category")
    places = np.concatenate([role.positions(column) for column in columns])
    if (new := texts[(places < 0) & texts.notna()]).size:
        source.note(
            f"Column {role.name!r} has labels that the model does not know, in {plural(new.size, 'row')}: "
            f"{listing(new.unique())}."
        )
    if not isinstance(labels[0], str):
        texts = pd.to_numeric(texts, errors="coerce").fillna(texts)
    return pd.Series(np.where(places < 0, texts.to_numpy(object), np.array(labels, dtype=object)[places]).tolist())


def _texts(role: Categories, column: Column) -> np.ndarray:
    words, codes = column.labels(role.marks)
    return np.array([*words, np.nan], dtype=object)[codes]


def _on_inputs(source: Source, threat: Threat, names: dict[str, str]) -> Threat:
    """The rules for the columns that the model takes, under the model's own names for them."""
    rules = {names[name]: rule for name, rule in threat.columns.items() if name in names}
    if unused := [name for name in threat.columns if name not in names]:
        if not rules:
            raise ValueError(f"The model takes none of the columns that the threat names: {listing(unused)}.")
        source.note(f"The threat's rules for {listing(unused)} have no effect: the model does not take those columns.")
    return threat.with_columns(rules)
