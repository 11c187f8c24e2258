"""Imports run one way, inside functions too, and respect other packages' private modules."""

import ast
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

import pytest

import saddlecast

ROOT = Path(saddlecast.__file__).parent
# In each package, an entry imports only from those before it. What a list leaves out is its "*".
ORDER = {
    "": "_core _io _kernels _norms losses schedules spectra optimizers _solvers "
    "_forecasting _tabular linear minimax torch _cli __main__ __init__",
    "_forecasting": "__init__ problem population engine simulation theory studies",
    "_tabular": "__init__ threats models audit training",
    "torch": "* _data _attacks _verification _training _reports commands __init__",
}
JOBS = {"_forecasting", "_tabular", "minimax", "torch"}


@cache
def is_module(parts):
    place = ROOT.joinpath(*parts)
    return place.is_dir() or place.with_suffix(".py").exists()


def imported_names(tree, package):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{source}.{alias.name}" for alias in node.names)


def without_save_methods(tree):
    """A result's `save` may load its report, and a model's `robust_score` the audit. Both come later in their job."""
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.name in ("save", "robust_score"):
            node.body = []
    return tree


@cache
def imports(*, lazy_reports):
    """For every import within the package: the importer's path, the imported module's, and the name taken from it."""
    found = []
    for path in sorted(ROOT.rglob("*.py")):
        importer = path.relative_to(ROOT).with_suffix("").parts
        tree = ast.parse(path.read_text(encoding="utf-8"))
        package = ".".join(["saddlecast", *importer[:-1]])
        for name in imported_names(tree if lazy_reports else without_save_methods(tree), package):
            root, *parts = name.split(".")
            if root != "saddlecast" or parts == ["__version__"]:
                continue
            taken = "" if is_module(tuple(parts)) else parts.pop()
            if ROOT.joinpath(*parts).is_dir():
                parts.append("__init__")
            found.append((importer, tuple(parts), taken))
    return found


@pytest.mark.parametrize("package", ORDER)
def test_each_part_imports_only_from_those_before_it(package):
    order = ORDER[package].split()

    def rank(parts):
        entry = parts[1] if package else parts[0]
        return order.index(entry if entry in order else "*")

    inside = [
        (importer, module)
        for importer, module, _ in imports(lazy_reports=not package)
        if not package or importer[0] == module[0] == package
    ]
    assert inside
    assert [(importer, module) for importer, module in inside if rank(module) > rank(importer)] == []


def test_no_job_imports_another():
    across = {
        (importer[0], *module)
        for importer, module, _ in imports(lazy_reports=True)
        if importer[0] != module[0] and {importer[0], module[0]} <= JOBS
    }
    assert across == {("torch", "minimax", "sets")}


def test_a_private_module_or_name_is_imported_only_within_its_package():
    def is_private(name):
        return name.startswith("_") and not name.startswith("__")

    def trespasses(importer, module, taken):
        hidden = [module[:depth] for depth, name in enumerate(module) if is_private(name)]
        return is_private(taken) or any(importer[: len(package)] != package for package in hidden)

    assert [one for one in imports(lazy_reports=True) if trespasses(*one)] == []
