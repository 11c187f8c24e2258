"""The fixtures of the tests that read tables or train on them."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from saddlecast._cli import main


@pytest.fixture
def frame():
    """Forty rows: three numeric columns, a category, and a target that depends on them."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "height": rng.normal(0, 3, 40).round(2),
            "mass": rng.uniform(1000, 9000, 40).round(1),
            "région": rng.choice(["north", "south, far", "été"], 40, p=[0.5, 0.3, 0.2]),
            "visits": rng.integers(0, 9, 40),
        }
    )
    noise = rng.normal(0, 0.5, 40)
    table["price"] = (table.height + table.mass / 2000 + 2 * (table["région"] == "été") + noise).round(2)
    return table


@pytest.fixture
def save(tmp_path):
    """Writes text or bytes to a file, and gives its path."""

    def write(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command in an empty folder. An exception that would be a traceback fails the test."""
    monkeypatch.chdir(tmp_path)
    return lambda *words, stdin=None: CliRunner().invoke(main, list(map(str, words)), stdin, catch_exceptions=False)


@pytest.fixture
def small_batches(monkeypatch):
    """Makes a table of a few thousand rows come in many batches."""
    monkeypatch.setattr("saddlecast._io.tables.sources.base._BATCH_CELLS", 1)
    monkeypatch.setattr("saddlecast._io.tables.sources.text._BLOCK_BYTES", 1)
