"""Windows' rules for files, imposed on whatever system runs the tests."""

import ast
import gc
import os
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numba
import psutil
import pytest
from click.testing import CliRunner

import saddlecast as sc
from saddlecast._cli import main
from saddlecast._kernels.jit import kernel

ROWS = "x,y\n" + "".join(f"{i % 7},{i % 7 + i % 3}\n" for i in range(40))
TRAIN = ["train", "a.csv", "--target", "y", "--holdout", "0"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working folder. It holds a table, and `temp`, where temporary files go."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temp"))
    (tmp_path / "temp").mkdir()
    (tmp_path / "a.csv").write_text(ROWS, encoding="utf-8")
    return tmp_path


@pytest.fixture
def deny(monkeypatch):
    """Denies a folder as an access list does: `os.access` calls it writable, and so `tempfile` tries again."""
    denied, refused, real_open = [], [], os.open

    def guarded(path, flags, *more, **options):
        if flags & (os.O_WRONLY | os.O_RDWR) and any(map(Path(os.fsdecode(path)).resolve().is_relative_to, denied)):
            refused.append(path)
            assert len(refused) < 1000, "It tries for ever."
            raise PermissionError(13, "Permission denied", path)
        return real_open(path, flags, *more, **options)

    monkeypatch.setattr(os, "open", guarded)
    monkeypatch.setattr(tempfile, "_os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    return denied.append


@pytest.fixture
def blocked(monkeypatch):
    """An open file cannot be removed, moved or replaced. Lists the files for which that was tried."""
    names = []

    def guarded(function):
        def call(*paths, **options):
            if held := {Path(one.path).name for one in psutil.Process().open_files()} & {Path(p).name for p in paths}:
                names.extend(held)
                raise PermissionError(13, "The file is being used by another process")
            return function(*paths, **options)

        return call

    for name in ("unlink", "replace"):
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))
    return names


@pytest.mark.parametrize(
    "words",
    [
        TRAIN,
        ["forecast", "a.csv", "--target", "y", "--radius", "0.1"],
        ["audit", "model", "a.csv", "--target", "y", "--radius", "0.1"],
        ["figures"],
    ],
    ids=lambda words: words[0],
)
def test_an_unwritable_folder_is_named_at_once(words, folder, deny):
    if words[0] == "audit":
        sc.train_table("a.csv", target="y", holdout=0).save("model")
    deny(folder / "locked")
    result = CliRunner().invoke(main, [*words, "--out", "locked"], catch_exceptions=False)
    assert result.exit_code == 2
    assert result.stderr.endswith("Permission denied: 'locked'\n")


def test_a_read_only_installation_caches_its_kernels_elsewhere(folder, deny, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr("numba.core.caching.AppDirs", lambda **_: SimpleNamespace(user_cache_dir=str(folder / "user")))
    deny(Path(__file__).parent)
    assert kernel(lambda x: x + 1)(1) == 2
    assert len(list(folder.glob("user/*/*.nbc"))) == 1


@pytest.mark.parametrize(
    ("table", "status", "words"),
    [
        (ROWS.encode(), 0, "Wrote"),
        ("é,y\n1,2\n".encode("cp1252"), 2, "is not utf-8 text"),
        (f"{ROWS}1,2,3\n".encode(), 2, "row 42 has 3 cells"),
        (f"{ROWS}1,\n".encode(), 2, "row 42"),
    ],
    ids=["sound", "encoding", "ragged", "gap"],
)
@pytest.mark.slow
def test_temporary_files_are_closed_before_they_are_removed(table, status, words, folder, blocked):
    result = CliRunner().invoke(main, ["train", "-", *TRAIN[2:]], table, catch_exceptions=False)
    assert (result.exit_code, words in result.output) == (status, True), result.output
    del result
    gc.collect()
    assert (blocked, list(folder.glob("temp/*"))) == ([], [])


def test_a_result_that_is_open_elsewhere_is_named_and_kept(folder, blocked):
    with (folder / "model.json").open("wb") as held:
        held.write(b"from before")
        result = CliRunner().invoke(main, [*TRAIN, "--out", "."], catch_exceptions=False)
    assert (result.exit_code, (folder / "model.json").read_bytes()) == (2, b"from before")
    assert "model.json cannot be replaced. If another program has it open" in result.stderr
    assert list(folder.glob(".*")) == []


def uses_the_code_page(call):
    name = getattr(call.func, "attr", getattr(call.func, "id", ""))
    modes = [one.value for one in call.args if isinstance(one, ast.Constant) and isinstance(one.value, str)]
    on_path = name == "open" and not ast.unparse(call.func).startswith("Image.")
    as_text = (on_path and not any("b" in mode for mode in modes)) or name in ("read_text", "TextIOWrapper")
    as_text |= name == "write_text" and isinstance(call.func, ast.Attribute)
    return as_text and "utf-8" not in modes and "encoding" not in {one.arg for one in call.keywords}


@pytest.mark.slow
def test_every_text_file_has_its_encoding_named():
    def unnamed(source):
        return [one.lineno for one in ast.walk(ast.parse(source)) if type(one) is ast.Call and uses_the_code_page(one)]

    assert unnamed("open(a)\na.open('rb')\na.read_text()\na.write_text(b, encoding=c)") == [1, 3]
    files = Path(sc.__file__).parent.rglob("*.py")
    assert {path.name: lines for path in files if (lines := unnamed(path.read_bytes()))} == {}
