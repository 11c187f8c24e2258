"""A stored model's predictions for a table, as CSV."""

from collections.abc import Sequence
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from saddlecast._io.spreadsheet import csv_text
from saddlecast._io.storage import PathLike
from saddlecast._io.tables.sources import open_source
from saddlecast._io.tables.sources.base import FileOptions


def write_predictions(
    pipeline: Pipeline,
    table: PathLike,
    out: IO[bytes],
    *,
    missing: str | None,
    copy: Sequence[str],
    probabilities: bool,
    **options: Any,
) -> list[str]:
    """Write one line for each row of the table, in bounded memory. Returns the notes for the user.

    A row that `missing="drop"` leaves out gets an empty prediction, so that the lines stay in step with the rows.
    """
    encoder, model = pipeline["table"], pipeline["model"]
    if probabilities and not is_classifier(model):
        raise ValueError("--probabilities needs a classifier, and this is a regression model.")
    source = open_source(table, FileOptions(expected=[role.name for role in encoder.columns], **options))
    hint = "Fill it in, or pass --missing mean or --missing drop."
    rows = encoder.batches(source, missing or encoder.missing, hint, copy=copy)
    for number, (batch, features, wanted) in enumerate(rows):
        frame = pd.DataFrame({"prediction": model.predict(features)})
        if is_classifier(model):
            each = model.predict_proba(features)
            frame["probability"] = each[np.arange(len(each)), pd.Index(model.classes_).get_indexer(frame["prediction"])]
            frame["certified_radius"] = model.certified_radius(features)
            if probabilities:
                frame = frame.join(pd.DataFrame(each, columns=[f"probability_{label}" for label in model.classes_]))
        if not wanted.all():
            frame = frame.astype(object).where(pd.Series(wanted), axis=0)
        for j, (name, column) in enumerate(batch.copied.items()):
            if name in frame:
                raise ValueError(f"--copy {name!r} would give the output two columns of that name.")
            numeric = pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
            frame.insert(j, name, (column.cast(pa.string()) if numeric else column).to_pandas())
        out.write(csv_text(frame, header=number == 0).encode())
    return source.notes
