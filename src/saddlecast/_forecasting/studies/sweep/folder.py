"""The folder in which a sweep keeps its finished points, so that it can take up where it was stopped."""

import hashlib
from pathlib import Path

import pandas as pd

from saddlecast._forecasting.problem.problem import Problem
from saddlecast._io.storage import PathLike, read_document, replacing, write_document

from .digests import fingerprint, functions_digest

_FORMAT_VERSION = 3  # Version 1 has no `functions`. The parts of versions 1 and 2 have no `method`.


class Folder:
    """`sweep.json` says which sweep this is, and each `part-*.parquet` holds the rows of some of its points."""

    def __init__(self, path: PathLike, problem: Problem | None, runs: int, seed: int | None, fresh_seed: int) -> None:
        """`problem` is None for several, since each point's key then names its own. A seed of None is the folder's."""
        self._path = Path(path)
        self._manifest = self._path / "sweep.json"
        self._identity: dict[str, str | int | None] = {
            "problem": "several" if problem is None else fingerprint(problem),
            "functions": None if problem is None else functions_digest(problem),
            "runs": runs,
        }
        self.seed = fresh_seed if seed is None else seed
        stored = self._stored() if self._manifest.exists() else None
        if stored is None:
            self._begin(f"{path} holds Parquet files that are not from a sweep. Use another folder.")
        elif stored["version"] == 1 and self._identity["functions"]:
            self._begin(
                f"{path} holds a sweep with no record of a custom loss or link, so its points may be for other "
                "functions. Use another folder. This one is unchanged, and pandas.read_parquet opens its parts."
            )
        else:
            if seed is None or not runs:
                self.seed = stored["seed"]
            self._require_same(stored)

    def read(self) -> list[pd.DataFrame]:
        return [_read_part(part) for part in self._parts()]

    def write(self, rows: pd.DataFrame) -> None:
        stored = self._stored()
        self._require_same(stored)  # Another sweep may have begun in the same folder at the same moment.
        if stored["version"] < _FORMAT_VERSION:
            self._write_manifest()
        name = hashlib.sha256("".join(rows["point"].unique()).encode()).hexdigest()[:20]
        with replacing(self._path / f"part-{name}.parquet") as scratch:
            rows.to_parquet(scratch, index=False)

    def _parts(self) -> list[Path]:
        return sorted(self._path.glob("part-*.parquet"))

    def _stored(self) -> dict:
        stored = read_document(self._manifest, "sweep", _FORMAT_VERSION)
        if not isinstance(stored.get("seed"), int):
            raise ValueError(f"{self._manifest} is damaged: it has no seed.")
        return stored

    def _begin(self, refusal: str) -> None:
        if self._parts():
            raise ValueError(refusal)
        self._write_manifest()

    def _write_manifest(self) -> None:
        write_document(self._manifest, "sweep", _FORMAT_VERSION, self._identity | {"seed": self.seed})

    def _require_same(self, stored: dict) -> None:
        expected = self._identity | {"seed": self.seed} if self._identity["runs"] else self._identity
        for name, value in expected.items():
            if stored.get(name) != value:
                raise ValueError(
                    f"{self._path} holds a sweep that differs from this one in its {name}. Use another folder."
                )


def _read_part(path: Path) -> pd.DataFrame:
    advice = "Move it out of the folder, and any points that it held are computed again."
    try:
        rows = pd.read_parquet(path)
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error} {advice}") from None
    if "point" not in rows:
        raise ValueError(f"{path} is not a part of a sweep. {advice}")
    return rows
