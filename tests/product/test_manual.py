"""The examples in the README, in the manual and in the docstrings run as they are written, and print what they state.

A page states output in a comment after a `print`, or in a `text` block right after the code. Each stated line must be
among the printed ones, in order. A decimal may be off by one in its last digit, or by 10% in a block titled "Roughly",
which is for results that depend on the processor. `bash` blocks run only if they state output, and `py` blocks, which
need a download or a cluster, never do.
"""

import doctest
import importlib
import re
import shlex
import shutil
from decimal import Decimal
from pathlib import Path

import pytest
from click.testing import CliRunner
from matplotlib import pyplot

from saddlecast._cli import main

ROOT = Path(__file__).parents[2]
EXAMPLE = re.compile(r"^```(python|bash)\n(.*?)^```\n(?:\n```text([^\n]*)\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
DECIMAL = re.compile(r"(-?\d+\.\d+(?:e[-+]?\d+)?)")
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if b"```python" in page.read_bytes()]
MODULES = [path for path in sorted(ROOT.glob("src/**/*.py")) if b">>> " in path.read_bytes()]


def agrees(stated, printed, *, roughly=False):
    stated, printed = DECIMAL.split(stated), DECIMAL.split(printed)
    if [words.split() for words in stated[::2]] != [words.split() for words in printed[::2]]:
        return False
    return all(
        abs(one - other) <= (abs(one) / 10 if roughly else Decimal(10) ** one.as_tuple().exponent)
        for one, other in zip(map(Decimal, stated[1::2]), map(Decimal, printed[1::2]), strict=True)
    )


def run_commands(script):
    for line in script.replace("\\\n", " ").splitlines():
        result = CliRunner().invoke(main, shlex.split(line, comments=True)[1:])
        assert result.exit_code == 0, result.output
        print(result.stdout)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page(page, tmp_path, monkeypatch, capsys):
    """A warning fails it too, so an example cannot diverge or be in doubt unnoticed."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names = {}
    for number, (language, code, title, text) in enumerate(EXAMPLE.findall(page.read_text(encoding="utf-8")), 1):
        if language == "python":
            exec(compile(code, f"{page.name}, example {number}", "exec"), names)
        elif text:
            run_commands(code)
        output = capsys.readouterr().out
        printed = iter(output.splitlines())
        for stated in re.findall(r"^ *print\(.*\)  # (.*)", code, re.MULTILINE) + text.splitlines():
            assert any(agrees(stated, line, roughly="Roughly" in title) for line in printed), (
                f"Example {number} states\n{stated}\nbut prints\n{output}"
            )
    assert names
    pyplot.close("all")


@pytest.mark.parametrize(
    ("printed", "closely", "roughly"),
    [
        ("ok  0.50 2.0e-03 [7]", True, True),
        ("ok 0.51 1.9e-03 [7]", True, True),
        ("ok 0.52 2.0e-03 [7]", False, True),
        ("ok 0.50 2.0e-04 [7]", False, False),
        ("ok -0.50 2.0e-03 [7]", False, False),
        ("ok 0.50 2.0e-03 [8]", False, False),
        ("stalled 0.50 2.0e-03 [7]", False, False),
        ("ok 0.50", False, False),
    ],
)
def test_only_the_last_digit_may_differ(printed, closely, roughly):
    assert agrees("ok 0.50 2.0e-03 [7]", printed) == closely
    assert agrees("ok 0.50 2.0e-03 [7]", printed, roughly=True) == roughly


@pytest.mark.parametrize("path", MODULES, ids=lambda path: path.stem)
@pytest.mark.slow
def test_docstrings(path):
    name = ".".join(path.relative_to(ROOT / "src").with_suffix("").parts).removesuffix(".__init__")
    failed, tried = doctest.testmod(importlib.import_module(name))
    assert (failed, tried > 0) == (0, True)
