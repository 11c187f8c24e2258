"""The folder in which a sweep keeps its finished points, so that it can take up where it was stopped."""

import hashlib
import itertools
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from saddlecast._core.digest import digest
from saddlecast._forecasting.problem.data import Samples, gaussians_in
from saddlecast._forecasting.problem.problem import Problem, criterion_of, teacher_intercept_of
from saddlecast._forecasting.problem.targets import numeric_targets
from saddlecast._io.storage import PathLike, read_document, replacing, write_document
from saddlecast.losses import UserFunction
from saddlecast.spectra import InfiniteRandom, InfiniteSpectrum, InfiniteTeacher

_FORMAT_VERSION = 2  # Version 1 has no `functions`, and is still written where there are none.


class Folder:
    """`sweep.json` says which sweep this is, and each `part-*.parquet` holds the rows of some of its points."""

    def __init__(self, path: PathLike, problem: Problem | None, runs: int, seed: int | None, fresh_seed: int) -> None:
        """`problem` is None for several, since each point's key then names its own."""
        self._path = Path(path)
        manifest = self._path / "sweep.json"
        self.seed = fresh_seed if seed is None else seed
        named, functions = ("several", None) if problem is None else (fingerprint(problem), functions_digest(problem))
        wanted: dict[str, Any] = {"problem": named, "functions": functions, "runs": runs}
        stored = read_document(manifest, "sweep", _FORMAT_VERSION) if manifest.exists() else None
        has_parts = any(self._path.glob("part-*.parquet"))
        if stored is None and has_parts:
            raise ValueError(f"{path} holds Parquet files that are not from a sweep. Use another folder.")
        if stored is None or (functions and stored["version"] == 1):
            if has_parts:
                raise ValueError(
                    f"{path} holds a sweep with no record of a custom loss or link, so its points may be for other "
                    "functions. Use another folder. This one is unchanged, and pandas.read_parquet opens its parts."
                )
            write_document(manifest, "sweep", _FORMAT_VERSION if functions else 1, wanted | {"seed": self.seed})
            return
        for name, value in (wanted | ({"seed": seed} if runs and seed is not None else {})).items():
            if stored.get(name) != value:
                raise ValueError(f"{path} holds a sweep that differs from this one in its {name}. Use another folder.")
        self.seed = stored["seed"]

    def read(self) -> list[pd.DataFrame]:
        return [pd.read_parquet(part) for part in sorted(self._path.glob("part-*.parquet"))]

    def write(self, rows: pd.DataFrame) -> None:
        with replacing(self._path / f"part-{rows['point'].iloc[0]}.parquet") as scratch:
            rows.to_parquet(scratch, index=False)


def fingerprint(problem: Problem) -> str:
    """A digest of all that a grid does not vary, apart from the user's functions."""
    parts = [problem.loss, problem.fit_intercept, teacher_intercept_of(problem), problem.teacher, problem.start]
    parts += [part for one in gaussians_in(problem.data) for part in (one.covariance, one.mean, one.weight, one.label)]
    for samples in (problem.data, problem.validation):
        parts += [samples.features, numeric_targets(problem, samples)] if isinstance(samples, Samples) else []
    parts += (
        [] if criterion_of(problem).isotropic else [problem.norm, problem.budgets]
    )  # So that stored digests stay valid.
    state = hashlib.sha256()
    for part in parts:
        at_infinity = isinstance(part, InfiniteSpectrum | InfiniteTeacher | InfiniteRandom)
        state.update((f"_{part!r}" if at_infinity else repr(getattr(part, "shape", part))).encode())
        state.update(np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else b"")
    return state.hexdigest()


def functions_digest(problem: Problem) -> str | None:
    """A digest of the user's loss and link, if any: their code, and their values, which also show a library's edits."""
    functions = [
        part for part in (*vars(problem.loss).values(), criterion_of(problem).link) if isinstance(part, UserFunction)
    ]
    code: list[object] = [one.function for one in functions]
    code += [] if type(problem.loss).__module__.startswith("saddlecast.") else [problem.loss]
    if not code:
        return None
    sizes = np.geomspace(1e-6, 1e9, 47)
    points = list(itertools.product([*-sizes, *sizes], (-1.0, 0.5, 1.0)))
    return digest((digest(code), [_probe(one, *point) for one in functions for point in points]))


def _probe(function: UserFunction, first: float, second: float) -> str:
    try:
        return f"{function(first, second):.6g}"
    except Exception:  # The function need not be defined this far out.
        return "undefined"
