"""A sweep finds every point in a folder that release 0.2.0 wrote, and leaves the folder as it was."""

import contextlib
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from stored.stored_cases import sweeps

import saddlecast as sc

STORED = Path(__file__).with_name("0.2.0") / "sweeps"


class Idle:
    def submit(self, *_):
        raise AssertionError("A stored point was not recognised.")


@pytest.mark.parametrize("name", sweeps())
def test_no_point_is_computed_again(name, tmp_path):
    if name.startswith("custom") and sys.version_info[:2] != (3, 11):
        pytest.skip("A function's digest covers its bytecode, and these are Python 3.11's.")
    shutil.copytree(STORED / name, tmp_path, dirs_exist_ok=True)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    # On a table, the stored curves of the ODE are not vouched for as training's.
    with pytest.warns(sc.SaddlecastWarning, match="2 points") if name == "rows" else contextlib.nullcontext():
        table = sc.sweep(**sweeps()[name], out=tmp_path, executor=Idle())
    assert set(table.method[table.source == "forecast"]) == {"ode"}
    stored = pd.concat(map(pd.read_parquet, tmp_path.glob("part-*")))
    for curve in ("adversarial_risk", "risk"):
        assert sorted(table[curve]) == sorted(stored[curve])
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
