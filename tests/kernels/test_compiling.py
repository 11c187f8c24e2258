"""The Numba conventions and the compile cache, on a tiny package of kernels."""

import collections
import importlib
import os
import subprocess
import sys
from pathlib import Path

import numba
import pytest

import saddlecast as sc

SOURCES = {
    "far/norm.py": """
from typing import NamedTuple
from saddlecast._kernels.jit import inlined, method
SCALE = 2.0
@inlined
def scaled(x):
    return SCALE * x
class Norm(NamedTuple):
    shift: float
    @method
    def dual(self, x):
        return scaled(x) + self.shift
    def describe(self):
        return "a norm"
""",
    "far/offset.py": "from saddlecast._kernels.jit import kernel\n@kernel\ndef offset():\n    return 100.0\n",
    "near/step.py": """
from far import offset
from saddlecast._kernels.jit import borrowed, kernel
@kernel
def step(parts, x):
    return borrowed(parts)[0].dual(x) + offset.offset()
""",
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Imports the package afresh, and gives the kernel's value and whether it came from the cache."""
    for name, source in SOURCES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(source, encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")

    def run(x=3.0):
        try:
            step, norm = importlib.import_module("near.step").step, importlib.import_module("far.norm").Norm(1.0)
            return step((norm,), x), bool(step.stats.cache_hits)
        finally:
            for name in [name for name in sys.modules if name.partition(".")[0] in ("near", "far")]:
                del sys.modules[name]

    assert run() == (107, False)
    return run


def edit(path, old, new):
    path.write_text(path.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("far/norm.py", "+ self.shift", "- self.shift", (105, False)),
        ("far/norm.py", "SCALE * x", "SCALE + x", (106, False)),
        ("far/norm.py", "2.0", "3.0", (110, False)),
        ("far/offset.py", "100.0", "200.0", (207, False)),
        ("far/norm.py", "a norm", "code that is not compiled", (107, True)),
        ("near/step.py", "@kernel", "# A comment.\n@kernel", (107, True)),
    ],
)
@pytest.mark.slow
def test_just_the_edits_to_what_was_compiled_in_are_noticed(run, tmp_path, name, old, new, expected):
    edit(tmp_path / name, old, new)
    assert run() == expected


@pytest.mark.slow
def test_another_process_finds_the_cache(run, tmp_path):
    script = "from near.step import *; from far.norm import *; print(step((Norm(1.),), 3.), len(step.stats.cache_hits))"
    environment = os.environ | {"NUMBA_CACHE_DIR": ""}
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment).split() == [
        b"107.0",
        b"1",
    ]


@pytest.mark.slow
def test_a_damaged_cache_is_repaired(run, tmp_path):
    (path,) = tmp_path.glob("near/__pycache__/*")
    whole = path.read_bytes()
    middle = len(whole) // 2
    for damaged in (b"", whole[:middle], b"garbage" * 99, whole[:middle] + b"12345678" + whole[middle + 8 :]):
        path.write_bytes(damaged)
        assert [run(), run()] == [(107, False), (107, True)]


def test_a_module_that_was_compiled_in_may_move(run, tmp_path):
    (tmp_path / "far/offset.py").rename(tmp_path / "far/moved.py")
    edit(tmp_path / "near/step.py", "import offset", "import moved as offset")
    importlib.invalidate_caches()
    assert run() == (107, False)


@pytest.mark.slow
def test_one_signature_never_loads_the_code_of_another(run, tmp_path):
    assert run(3) == (107, False)
    first, second = tmp_path.glob("near/__pycache__/*")
    contents = first.read_bytes(), second.read_bytes()
    first.write_bytes(contents[1])
    second.write_bytes(contents[0])
    assert [run(4), run(0.5)] == [(109, False), (102, False)]


def test_a_full_disk_only_costs_time(run, tmp_path, monkeypatch):
    def half_written(path, content):
        path.write_text("half", encoding="utf-8")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", half_written)
    assert [run(3), run(3), run(3.0)] == [(107, False), (107, False), (107, True)]
    assert len(list(tmp_path.glob("near/__pycache__/*"))) == 1


def compiled_methods():
    assert all([sc.forecast, sc.simulate])
    modules = [module for name, module in sys.modules.items() if name.startswith("saddlecast._")]
    classes = {one for module in modules for one in vars(module).values() if isinstance(one, type)}
    return [member for one in classes for member in vars(one).values() if hasattr(member, "numba_options")]


def test_the_fields_of_a_users_named_tuple_keep_their_meaning():
    names = sorted({function.__name__ for function in compiled_methods()})
    body = collections.namedtuple("Body", names)(*range(len(names)))
    read = eval(f"lambda body: ({', '.join(f'body.{name}' for name in names)})")
    assert numba.njit(read)(body) == tuple(body)


def test_the_methods_that_run_once_a_sample_are_inlined():
    methods = [function for function in compiled_methods() if function.__name__ in ("draw", "steer", "rate_at")]
    assert methods
    assert [function for function in methods if not function.numba_options["forceinline"]] == []
