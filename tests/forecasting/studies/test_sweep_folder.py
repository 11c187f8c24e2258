"""A sweep's folder tells a user's functions apart, even where they differ only far from any probe."""

import ctypes
import functools
import json
import math
import subprocess
import sys
import threading
from dataclasses import dataclass

import pandas as pd
import pytest

import saddlecast as sc
from saddlecast._forecasting.studies.sweep.digests import fingerprint
from saddlecast._forecasting.studies.sweep.folder import Folder

SETTINGS = {"edge": 0.0}


def notched(edge, score, noise):
    return score + noise + (edge < score < edge + 1e-3)


@dataclass
class Notched:
    edge: float

    def __call__(self, score, noise):
        return notched(self.edge, score, noise)


def from_global(edge):
    SETTINGS["edge"] = edge
    return lambda score, noise: notched(SETTINGS["edge"], score, noise)


def with_lock(edge):
    lock, pointer = threading.Lock(), ctypes.pointer(ctypes.c_double(0))
    return lambda score, noise: notched(edge, score, noise) + lock.locked() + pointer[0]


def huber(k):
    return sc.losses.Custom(
        value=lambda u, y: (u - y) ** 2 / 2 if abs(u - y) < k else k * (abs(u - y) - k / 2),
        slope=lambda u, y: max(-k, min(k, u - y)),
    )


def opened(path, **parts):
    return Folder(path, sc.Problem(sc.Gaussian([1.0] * 4), radius=0.1, teacher=[0.5] * 4, **parts), 0, None, 7)


@pytest.mark.parametrize(
    ("part", "make"),
    [
        ("loss", huber),
        ("link", lambda edge: functools.partial(notched, edge)),
        ("link", lambda edge: lambda score, noise, edge=edge: notched(edge, score, noise)),
        ("link", lambda edge: eval(f"lambda score, noise: notched({edge}, score, noise)")),
        ("link", lambda edge: Notched(edge).__call__),
        ("link", Notched),
        ("link", from_global),
        ("link", with_lock),
    ],
)
def test_a_changed_function_is_refused_and_an_equal_one_resumes(tmp_path, part, make):
    opened(tmp_path, **{part: make(5.0)})
    assert opened(tmp_path, **{part: make(5.0)}).seed == 7
    with pytest.raises(ValueError, match="differs from this one in its functions"):
        opened(tmp_path, **{part: make(50.0)})


@pytest.mark.slow
def test_a_function_resumes_in_another_process(tmp_path):
    script = (
        "import math, sys, saddlecast as sc; kind = 'a'\n"
        "from saddlecast._forecasting.studies.sweep.folder import Folder\n"
        "link = lambda score, noise: math.tanh(score) + noise * (kind in {'a', 'b', 'c', 'd'})\n"
        "problem = sc.Problem(sc.Gaussian([1.0] * 4), radius=0.1, teacher=[0.5] * 4, link=link)\n"
        "print(Folder('.', problem, 0, None, int(sys.argv[1])).seed)"
    )
    seeds = [subprocess.check_output([sys.executable, "-c", script, seed], cwd=tmp_path) for seed in "12"]
    assert [int(seed) for seed in seeds] == [1, 1]


def test_version_1_cannot_vouch_for_a_function_and_loses_nothing(tmp_path):
    manifest = json.dumps({"format": "saddlecast-sweep", "version": 1, "problem": "0", "runs": 0, "seed": 0})
    files = {tmp_path / "sweep.json": manifest, tmp_path / "part-0.parquet": "rows"}
    for path, content in files.items():
        path.write_text(content, encoding="utf-8")
    with pytest.raises(ValueError, match="no record of a custom loss or link"):
        opened(tmp_path, link=math.hypot)
    assert {path: path.read_text(encoding="utf-8") for path in tmp_path.iterdir()} == files


def test_two_sweeps_that_begin_in_one_folder_do_not_mix(tmp_path):
    first = opened(tmp_path)
    (tmp_path / "sweep.json").unlink()  # The second looked before the first wrote.
    opened(tmp_path, loss="huber")
    with pytest.raises(ValueError, match="differs from this one in its problem"):
        first.write(pd.DataFrame({"point": ["a"]}))
    assert not list(tmp_path.glob("part-*"))


def test_a_damaged_part_is_named_and_kept(tmp_path):
    folder = opened(tmp_path)
    folder.write(pd.DataFrame({"point": ["a"]}))
    (part,) = tmp_path.glob("part-*")
    part.write_bytes(part.read_bytes()[:50])
    with pytest.raises(ValueError, match=f"{part.name} is damaged"):
        folder.read()
    assert part.stat().st_size == 50


def test_the_digest_at_an_infinite_dimension_is_the_one_that_folders_hold():
    data, teacher = sc.Gaussian(sc.spectra.power_law(math.inf, 1.25)), sc.spectra.power_law_teacher(math.inf, 1.25, 0.5)
    problem = sc.Problem(data, radius=0.1, teacher=teacher, start=sc.spectra.random_vector(math.inf))
    assert fingerprint(problem)[:16] == "5369f7884b65b7c1"
