"""What an audit has to say: a few lines for the terminal, the report page, and its figures and rows as files."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from saddlecast._core.phrases import plural
from saddlecast._io.page import Block, Page, Picture, Section, TextTable
from saddlecast._io.run_folder import writing_together
from saddlecast._io.spreadsheet import write_csv
from saddlecast._io.storage import write_document
from saddlecast._io.style import BLUE, GREY, ORANGE, literal, panels

from . import report_blocks as blocks
from .adapters import ClassifierAdapter
from .figures import TITLES, ranking
from .forms import column_names
from .gate import Judgement
from .inputs import column_unit
from .metrics import ClassificationMetrics
from .report_blocks import number, percent
from .result import Audit

FILES = ("report.html", "summary.json", "attacked.csv")

_VERSION = 2
_SLIGHT = 0.05  # Heuristic: the most recall that a class may lose, or the share by which the RMS error may grow.
_SLIGHT_AUC = 0.02
_COLUMNS = 10
_SHARES = ("accuracy", "balanced_accuracy", "recall", "precision", "false_alarm_rate")
_ERRORS = ("root_mean_squared_error", "mean_absolute_error")


def write_audit(
    folder: Path,
    audit: Audit,
    *,
    title: str = "An audit of a model",
    notes: Sequence[str] = (),
    judgements: Sequence[Judgement] = (),
) -> None:
    """Write the `FILES`, all or none."""
    passes = all(judgement.passed for judgement in judgements)
    sound = audit.exact and not audit._seen.warning and _withstands(audit) and passes
    sections = _sections(audit)
    if judgements:
        sections.insert(1, Section("The release gate", [judgement.sentence for judgement in judgements]))
    with writing_together(folder) as scratch:
        Page(title, _verdict(audit), sound, _warnings(audit), sections, notes).write(scratch / "report.html")
        write_csv(_attacked_rows(audit), scratch / "attacked.csv")
        write_document(scratch / "summary.json", "audit", _VERSION, _content(audit))


def summary(audit: Audit) -> str:
    """The verdict, the main figures, and how they were found."""
    tables = [_figures_table(audit)]
    if (both := _by_class(audit)) and audit.pos_label is None:
        tables.append(blocks.class_table(*both, ""))
    leaning = ", ".join(f"{name} ({share:.0%})" for name, share in audit.reliance.head(5).items() if share >= 0.005)
    lines = [f"The attack leans on {leaning}." if leaning else "", *_warnings(audit), _method(audit)]
    return "\n\n".join([_verdict(audit), *(table.text for table in tables), "\n".join(filter(None, lines))])


def _sections(audit: Audit) -> list[Section]:
    sections = [
        Section("", [_method(audit), _attack_table(audit)]),
        Section("What it does", [_figures_table(audit), _figures_key(audit)]),
    ]
    if _has_auc(audit):
        sections.append(Section("At every threshold", [_roc_picture(audit), _scores_picture(audit)]))
    if both := _by_class(audit):
        matrices = map(blocks.confusion_table, both, ("Honest rows", "Under attack"))
        sections.append(Section("Class by class", [blocks.class_table(*both, ""), blocks.CLASS_TABLE_KEY, *matrices]))
    if len(audit.reliance) > 1 and audit.reliance.any():
        sections.append(Section("The columns that the attack leans on", _reliance_blocks(audit)))
    if audit.harmed.any():
        harmed = f"The attack harms {plural(audit.harmed.sum(), 'row')}, and these the most. attacked.csv has them all."
        sections.append(Section("The worst rows", [harmed, *blocks.worst_rows_table(audit.worst_rows())]))
    return sections


def _attacked_rows(audit: Audit) -> pd.DataFrame:
    """The table's own columns keep their names. One of ours that would repeat a name gets "audit_" in front."""
    rows = pd.DataFrame(audit._rows)
    added = {"row": rows.index.to_flat_index(), **{name: cells.to_numpy() for name, cells in audit._outcomes().items()}}
    if audit.scores is not None and _by_class(audit):
        added |= {"score": audit.scores, "worst_score": audit.worst_scores}
    if audit.score_bounds is not None and not audit.exact:
        added["score_bound"] = audit.score_bounds
    taken = {str(name).casefold() for name in rows.columns}
    ours = pd.DataFrame(added)
    while clashes := taken.intersection(ours.columns):
        ours = ours.rename(columns={name: f"audit_{name}" for name in clashes})
    return pd.concat([ours.iloc[:, :1], rows.reset_index(drop=True), ours.iloc[:, 1:]], axis=1)


def _content(audit: Audit) -> dict[str, Any]:
    attacker, figures = audit._campaign.attacker, audit.figures
    return {
        "exact": audit.exact,
        "method": audit.method,
        "message": audit.message,
        "on_training_rows": audit.on_training_rows,
        "threat": None if attacker.threat is None else attacker.threat.threat.to_json(),
        "radius": attacker.radius,
        "norm": attacker.norm,
        "pos_label": None if audit.pos_label is None else str(audit.pos_label),
        "threshold": audit._subject.threshold,
        "rows": len(audit.harmed),
        "harmed": int(audit.harmed.sum()),
        "proved": int(np.sum(~audit._unproved)),
        "figures": figures.astype(object).where(np.isfinite(figures), None).to_dict("index"),
        "clean": audit.clean.to_dict(),
        "robust": audit.robust.to_dict(),
        "reliance": {str(name): share for name, share in audit.reliance.items()},
    }


def _verdict(audit: Audit) -> str:
    if audit._seen.caution:
        return audit._seen.caution
    if audit.status.success:
        return _harm(audit)
    name = "auc" if _has_auc(audit) else audit.figures.index[0]
    bound = _formatted(name, audit.figures.bound[name])
    return f"{_harm(audit)} The proof is unfinished: at worst the figure '{TITLES[name]}' is {bound}."


def _method(audit: Audit) -> str:
    """How the figures were found, beside those from training unless the verdict has them."""
    return audit._how if audit._seen.caution else f"{audit._how} {audit._seen.held_out}".strip()


def _harm(audit: Audit) -> str:
    """What the attacks that were found do."""
    attacker = audit._campaign.attacker
    if attacker.threat is None:
        opening = f"If any row may move by {attacker.radius:g} in the {attacker.norm} norm"
    else:
        opening = blocks.threat_clause(attacker.threat.threat)
    if not (audit.harmed.any() or audit._worsened.any()):
        return f"{opening}, {'no row can be harmed' if audit.exact else 'no row was found that is harmed'}."
    if not (both := _by_class(audit)):
        before, after = number(audit.error**0.5), number(audit.robust_error**0.5)
        return f"{opening}, the typical (RMS) error rises from {before} to {after}{'' if audit.exact else ' or more'}."
    clean, robust = both
    or_less = "" if audit.exact else " or less"
    falls = [f"AUC falls from {audit.auc:.3f} to {audit.robust_auc:.3f}{or_less}"] if _has_auc(audit) else []
    if not audit.harmed.any():
        change = "No right prediction turns wrong" if audit.exact else "No right prediction was turned wrong"
        return f"{opening}, {falls[0] if falls else 'scores get worse'}. {change}."
    falls.append(f"accuracy {'' if falls else 'falls '}from {percent(clean.accuracy)} to {percent(robust.accuracy)}")
    label = (clean.recall - robust.recall).nlargest(1).index.tolist()[0]
    threshold = audit._subject.threshold
    model = "The model" if threshold is None else f"At a threshold of {threshold:g}, the model"
    return (
        f"{opening}, {', and '.join(falls)}{or_less}. {model} then finds {percent(robust.recall[label])} of the "
        f"{blocks.rows_of([label])}, down from {percent(clean.recall[label])}."
    )


def _by_class(audit: Audit) -> tuple[ClassificationMetrics, ClassificationMetrics] | None:
    """The clean and the attacked figures of a classifier."""
    if isinstance(audit.clean, ClassificationMetrics) and isinstance(audit.robust, ClassificationMetrics):
        return audit.clean, audit.robust
    return None


def _has_auc(audit: Audit) -> bool:
    return not math.isnan(getattr(audit, "auc", math.nan))


def _withstands(audit: Audit) -> bool:
    """Whether the harm is slight, and the model is of some use."""
    if not (both := _by_class(audit)):
        return audit.robust_error <= (1 + _SLIGHT) ** 2 * audit.error and audit.figures.robust["r2"] > 0
    clean, robust = both
    keeps_ranking = not _has_auc(audit) or audit.auc - audit.robust_auc <= _SLIGHT_AUC
    return bool((clean.recall - robust.recall).max() <= _SLIGHT) and keeps_ranking and not _missed(audit)


def _warnings(audit: Audit) -> list[str]:
    warnings = [_missed(audit)]
    if _has_auc(audit) and audit.figures.clean_high["auc"] < 0.5:
        warnings.append(
            f"Even on honest rows the model ranks worse than guessing. Check that {audit.pos_label!r} is the class "
            "that it scores: for a model that knows only 0 and 1, the one that was 1 in training."
        )
    return list(filter(None, warnings))


def _missed(audit: Audit) -> str:
    return blocks.missed_classes(*both) if (both := _by_class(audit)) else ""


def _attack_table(audit: Audit) -> TextTable:
    attacker, region = audit._campaign.attacker, audit._campaign.region
    if attacker.threat is not None:
        return blocks.threat_table(attacker.threat.settled, attacker.radius)
    names = column_names(region.table)
    units = {str(names[j]): column_unit(j, audit._subject.structure) for j in region.columns}
    return blocks.norm_table(units, attacker.radius, attacker.norm or "l2")


def _figures_table(audit: Audit) -> TextTable:
    has_bounds = audit.score_bounds is not None and not audit.exact
    rows = []
    for name, figure in audit.figures.iterrows():
        text = {column: _formatted(name, value) for column, value in figure.items()}
        row = [f"{TITLES[name]} of {audit.pos_label!r}" if name in ("recall", "precision") else TITLES[name]]
        for version in ("clean", "robust"):
            interval = f"{text[f'{version}_low']} to {text[f'{version}_high']}"
            row += [text[version], "" if math.isnan(figure[version]) else interval]
        rows.append([*row, text["bound"]] if has_bounds else row)
    corner = f"On {plural(len(audit.harmed), 'training row' if audit.on_training_rows else 'row')}"
    header = [corner, "honest", "95% interval", "under attack", "95% interval", "proved bound"]
    return TextTable(rows, header[: len(rows[0])], figures=True)


def _formatted(name: str, value: float) -> str:
    if name in _SHARES or math.isnan(value):
        return percent(value)
    return number(value) if name in _ERRORS else f"{value:.3f}"


def _figures_key(audit: Audit) -> str:
    key = "The intervals show how far a figure may be from that on all rows of this kind."
    if audit.pos_label is None:
        return key
    threshold = audit._subject.threshold
    if threshold is None and isinstance(audit._subject.model, ClassifierAdapter):
        threshold = 0.5  # A booster or a function has none of its own.
    rule = "the model's own threshold" if threshold is None else f"a threshold of {threshold:g}"
    return f"{key} False alarms are the share of the other rows that are called {audit.pos_label!r}, at {rule}."


def _roc_picture(audit: Audit) -> Picture:
    figure, [ax] = panels()
    curves = [("honest", audit.scores, "clean", BLUE), ("under attack", audit.worst_scores, "robust", ORANGE)]
    if audit.score_bounds is not None and not audit.exact:
        curves.append(("proved bound", audit.score_bounds, "bound", GREY))
    for name, scores, version, colour in curves:
        assert scores is not None
        recall, alarms = (
            np.cumsum([0, *rows]) / rows.sum() for rows in ranking(audit._subject, scores).roc(audit._weights)
        )
        values = audit.figures[version]
        ax.plot(alarms, recall, color=colour, label=f"{name}: AUC {values['auc']:.3f}")
        if version != "bound":
            ax.plot(values["false_alarm_rate"], values["recall"], "o", color=colour, clip_on=False)
    ax.plot([0, 1], [0, 1], ":", color=GREY, linewidth=1)
    ax.set(xlabel="false alarms", ylabel=literal(f"recall of {audit.pos_label!r}"), xlim=(-0.01, 1), ylim=(0, 1.01))
    ax.legend(loc="lower right", frameon=False)
    return Picture(figure, "The ROC curves. The dots mark the threshold in use, and the diagonal is guessing.")


def _scores_picture(audit: Audit) -> Picture:
    figure, [ax] = panels()
    subject = audit._subject
    assert audit.scores is not None and audit.worst_scores is not None and subject.classes is not None  # noqa: PT018
    for position, label in enumerate(subject.classes[:2].tolist()):
        rows = np.flatnonzero(subject.truth == position)[:2000]
        colour = ORANGE if position == subject.positive else BLUE
        name = literal(blocks.rows_of([label]))
        ax.plot(audit.scores[rows], audit.worst_scores[rows], ".", color=colour, markersize=4, alpha=0.5, label=name)
    ax.set(xlabel="honest score", ylabel="worst score")
    ax.legend(loc="upper left", frameon=False, markerscale=2)
    return Picture(figure, f"Each row's score for {audit.pos_label!r}. A row on the diagonal gains nothing by lying.")


def _reliance_blocks(audit: Audit) -> list[Block]:
    shares = audit.reliance[audit.reliance > 0].head(_COLUMNS)
    key = (
        "A column's share is how much of the harm to a row goes when that column alone is put back. "
        "The columns at the top are the ones to verify, or to make harder to change."
    )
    rows = [(name, percent(share)) for name, share in shares.items()]
    return [key, TextTable(rows, ("column", "share of the harm"), figures=True)]
