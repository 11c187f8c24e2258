"""A folder holds one run's files, wherever the writing stops."""

import os
from pathlib import Path

import pytest

from saddlecast._io.run_folder import prepare_folder, writing_together

OLD = {"a": "old", "b": "old", "extra": "old"}


def contents(folder):
    return {path.name: path.read_text() for path in folder.glob("[!.]*")}


@pytest.fixture
def folder(tmp_path):
    for name, text in OLD.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def write_new(folder, *, error=None):
    with writing_together(folder, outdated=["extra", "absent"]) as scratch:
        (scratch / "a").write_text("new")
        if error:
            raise error
        (scratch / "b").write_text("new")


def test_a_run_replaces_the_last_one_and_leaves_other_files(folder):
    (folder / "notes").write_text("mine")
    write_new(folder)
    assert contents(folder) == {"a": "new", "b": "new", "notes": "mine"}
    assert list(folder.glob(".*")) == []


def test_a_full_disk_leaves_the_last_run(folder):
    with pytest.raises(OSError, match="No space"):
        write_new(folder, error=OSError("No space left on device"))
    assert contents(folder) == OLD
    assert list(folder.glob(".*")) == []


@pytest.mark.parametrize("failing", range(5))
def test_two_runs_never_mix_and_a_failed_move_is_undone(folder, failing, monkeypatch):
    seen, replace = [], Path.replace

    def watched(source, target):
        seen.append(set(contents(folder).values()))
        if len(seen) == failing + 1:
            raise PermissionError
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", watched)
    with pytest.raises(PermissionError, match="has it open"):
        write_new(folder)
    assert {"old", "new"} not in seen
    assert contents(folder) == OLD


def test_an_input_is_known_by_any_of_its_paths(folder):
    (folder / "link").symlink_to(folder / "a")
    prepare_folder(folder, ["b", "c"], inputs=[folder / "link", None, "-"])
    with pytest.raises(ValueError, match="a is an input"):
        prepare_folder(folder, ["b", "a"], inputs=[folder / "link"])


def test_a_report_replaces_only_one_of_its_own_job(tmp_path):
    def write(text, *names):
        with writing_together(tmp_path) as scratch:
            for name in ("report.html", *names):
                (scratch / name).write_text(text)

    write("first", "model.json")
    write("second", "model.json")
    os.utime(tmp_path / "model.json", (0, 0))  # Some file systems count whole seconds.
    write("one audit", "attacked.csv")
    write("another", "attacked.csv")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "model.json": "second",
        "train-report.html": "second",
        "attacked.csv": "another",
        "report.html": "another",
    }
