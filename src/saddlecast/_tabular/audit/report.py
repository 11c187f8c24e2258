"""What an audit has to say: a few lines for the terminal, the report page, and its figures and rows as files."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from saddlecast._core.phrases import plural
from saddlecast._io.page import Block, Page, Section, TextTable
from saddlecast._io.spreadsheet import write_csv
from saddlecast._io.storage import write_document

from . import report_blocks as blocks
from .findings import Findings
from .metrics import ClassificationMetrics, Metrics
from .report_blocks import number, percent

_VERSION = 1
_SLIGHT = 0.05  # Heuristic: the most recall that a class may lose, or the share by which the RMS error may grow.
_COLUMNS = 10


def write_audit(
    folder: Path, audit: Findings, *, title: str = "An audit of a model", notes: Sequence[str] = ()
) -> None:
    """Write `report.html`, `summary.json` and `attacked.csv`."""
    sections = [Section("", [_attack_table(audit), _figures_table(audit), audit.message])]
    if both := _by_class(audit):
        matrices = map(blocks.confusion_table, both, ("Honest rows", "Under attack"))
        sections.append(Section("Class by class", [blocks.class_table(*both, ""), blocks.CLASS_TABLE_KEY, *matrices]))
    if len(audit.reliance) > 1 and audit.reliance.any():
        sections.append(Section("The columns that the attack leans on", _reliance_blocks(audit)))
    if audit.harmed.any():
        harmed = f"The attack harms {plural(audit.harmed.sum(), 'row')}, and these the most. attacked.csv has them all."
        sections.append(Section("The worst rows", [harmed, *blocks.worst_rows_table(audit.worst_rows())]))
    missed, sound = _missed(audit), audit.exact and _withstands(audit)
    Page(title, _verdict(audit), sound, [missed] if missed else [], sections, notes).write(folder / "report.html")

    rows = pd.DataFrame(audit.attacked)
    outcomes = audit._outcomes().set_axis(rows.index)
    write_csv(
        pd.concat([pd.DataFrame({"row": rows.index.to_flat_index()}, rows.index), rows, outcomes], axis=1),
        folder / "attacked.csv",
    )
    found = audit._attack
    content = {
        "exact": audit.exact,
        "threat": None if found.threat is None else found.threat.to_json(),
        "radius": found.radius,
        "norm": found.norm,
        "rows": len(rows),
        "harmed": int(audit.harmed.sum()),
        "clean": audit.clean.to_dict(),
        "robust": audit.robust.to_dict(),
        "reliance": {str(name): share for name, share in audit.reliance.items()},
    }
    write_document(folder / "summary.json", "audit", _VERSION, content)


def summary(audit: Findings) -> str:
    """The verdict, the main figures, and how they were found."""
    table = blocks.class_table(*both, "") if (both := _by_class(audit)) else _figures_table(audit)
    leaning = ", ".join(f"{name} ({share:.0%})" for name, share in audit.reliance.head(5).items() if share >= 0.005)
    lines = [f"The attack leans on {leaning}." if leaning else "", _missed(audit), audit.message]
    return "\n\n".join([_verdict(audit), table.text, "\n".join(filter(None, lines))])


def _verdict(audit: Findings) -> str:
    found = audit._attack
    within = f"If any row may move by {found.radius:g} in the {found.norm} norm"
    opening = blocks.threat_clause(found.threat) if found.threat else within
    if not audit.harmed.any():
        return f"{opening}, {'no row can be harmed' if audit.exact else 'the search finds no row that is harmed'}."
    if not (both := _by_class(audit)):
        before, after = number(audit.error**0.5), number(audit.robust_error**0.5)
        return f"{opening}, the typical (RMS) error rises from {before} to {after}{'' if audit.exact else ' or more'}."
    clean, robust = both
    label = (clean.recall - robust.recall).nlargest(1).index.tolist()[0]
    return (
        f"{opening}, accuracy falls from {percent(clean.accuracy)} to {percent(robust.accuracy)}"
        f"{'' if audit.exact else ' or less'}. The model then finds {percent(robust.recall[label])} of the "
        f"{blocks.rows_of([label])}, down from {percent(clean.recall[label])}."
    )


def _by_class(audit: Findings) -> tuple[ClassificationMetrics, ClassificationMetrics] | None:
    """The clean and the attacked figures of a classifier."""
    if isinstance(audit.clean, ClassificationMetrics) and isinstance(audit.robust, ClassificationMetrics):
        return audit.clean, audit.robust
    return None


def _withstands(audit: Findings) -> bool:
    """Whether the harm is slight, and the model is of some use."""
    if both := _by_class(audit):
        return bool((both[0].recall - both[1].recall).max() <= _SLIGHT) and not _missed(audit)
    return audit.robust_error <= (1 + _SLIGHT) ** 2 * audit.error and audit.robust.to_dict()["r2"] > 0


def _missed(audit: Findings) -> str:
    return blocks.missed_classes(*both) if (both := _by_class(audit)) else ""


def _attack_table(audit: Findings) -> TextTable:
    found = audit._attack
    if found.threat is not None:
        return blocks.threat_table(found.threat, found.radius)
    return blocks.norm_table(dict.fromkeys(map(str, audit.reliance.index), 1.0), found.radius, found.norm or "l2")


def _figures_table(audit: Findings) -> TextTable:
    def figures(metrics: Metrics) -> dict[str, str]:
        if isinstance(metrics, ClassificationMetrics):
            wrong = metrics.support.sum() - metrics.correct.sum()
            shares = {"Accuracy": metrics.accuracy, "Balanced accuracy": metrics.balanced_accuracy}
            return {name: percent(share) for name, share in shares.items()} | {"Wrong rows": number(wrong)}
        errors = {"RMS error": metrics.root_mean_squared_error, "Mean absolute error": metrics.mean_absolute_error}
        return {name: number(error) for name, error in errors.items()} | {"R²": f"{metrics.r2:.3f}"}

    clean, robust = figures(audit.clean), figures(audit.robust)
    rows = [(name, clean[name], robust[name]) for name in clean]
    caption = f"What it does, on {plural(len(audit.harmed), 'row')}"
    return TextTable(rows, ("", "honest rows", "under attack"), caption, figures=True)


def _reliance_blocks(audit: Findings) -> list[Block]:
    shares = audit.reliance[audit.reliance > 0].head(_COLUMNS)
    key = (
        "A column's share is how much of the harm to a row goes when that column alone is put back. "
        "The columns at the top are the ones to verify, or to make harder to change."
    )
    rows = [(name, percent(share)) for name, share in shares.items()]
    return [key, TextTable(rows, ("column", "share of the harm"), figures=True)]
