"""NumPy's .npz archives, in which embeddings are usually kept."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

from saddlecast._core.phrases import listing

from .base import FileOptions
from .frame import FrameSource


class ArraysSource(FrameSource):
    """A vector is the column of its name, and the matrix `x` is the columns `x[0]`, `x[1]` and so on.

    Only arrays as long as the target are read, so an archive may also hold class names, or a second split.
    """

    def __init__(self, path: Path, name: str, options: FileOptions) -> None:
        try:
            with np.lib.npyio.NpzFile(path, allow_pickle=False) as archive:  # type: ignore[arg-type]
                arrays = {key: np.atleast_1d(archive[key]) for key in archive.files}
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise ValueError(
                f"{name} is not an .npz archive of plain arrays: {error}. Save labels as numbers or str."
            ) from None
        named = [arrays[key] for key in options.expected if key in arrays]
        rows = len(max(named or arrays.values(), key=np.size, default=()))
        parts, others = [pd.DataFrame()], [key for key, array in arrays.items() if len(array) != rows]
        for key, array in arrays.items():
            if key not in others and array.size:
                flat = array.reshape(rows, -1).astype({"f": float, "S": str}.get(array.dtype.kind, array.dtype))
                names = [key] if flat.shape[1] == 1 else [f"{key}[{j}]" for j in range(flat.shape[1])]
                parts.append(pd.DataFrame(flat, columns=names))
        parts.sort(key=lambda part: part.shape[1])  # So that a message which lists the columns starts with the labels.
        super().__init__(pd.concat(parts, axis=1), name, options)
        if others:
            self.notes = [*self.notes, f"Left out, since they do not have {rows:,} rows: the arrays {listing(others)}."]
