"""The report page of `saddlecast train`. Its first screen is for a reader who has to decide, and the rest is detail."""

import numpy as np

from saddlecast._core.phrases import listing
from saddlecast._io.page import Block, Page, Picture, Section, TextTable
from saddlecast._io.tables.encoding import Categories, Numbers
from saddlecast._norms import as_norm
from saddlecast._tabular.audit import report_blocks as blocks
from saddlecast._tabular.audit.metrics import ClassificationMetrics

from . import pictures as pictures, verdict as words
from .comparison import Comparison
from .held_out import ThreatenedRows
from .training import TableFit

_LISTED = 200  # Heuristic: keeps a wide table's page readable.


def report(fit: TableFit) -> Page:
    """The verdict, the attack and the errors; then the classes, the coefficients and how it was all done."""
    table, comparison = fit.table, fit.comparison
    sections = [Section("", [_attack_table(fit), *([words.error_table(fit, comparison)] if comparison else [])])]
    if comparison:
        sections += [_class_section(comparison), _strength_section(fit, comparison), _rows_section(comparison)]
    sections += [*_coefficient_sections(fit), _method_section(fit), _table_section(fit)]
    title, shown = f"A robust model of {table.target.name}, from {table.name}", [one for one in sections if one.blocks]
    return Page(title, words.verdict(fit), words.is_sound(fit), fit.doubts, shown, [*table.notes, *fit.notes])


def _attack_table(fit: TableFit) -> TextTable:
    if fit.table.threat:
        return blocks.threat_table(fit.table.threat, fit.model.radius_)
    sizes = np.abs(np.atleast_2d(fit.model.coef_))[:, fit.table.attackable].max(axis=0)
    numeric = [column for column in fit.table.columns if isinstance(column, Numbers)]
    units = {numeric[j].name: numeric[j].scale for j in np.argsort(-sizes, kind="stable")}
    return blocks.norm_table(units, fit.model.radius_, fit.model.norm)


def _class_section(comparison: Comparison) -> Section:
    tables: list[Block] = []
    matrices: list[Block] = []
    for name, (clean, attacked, *_) in (("Robust model", comparison.robust), ("Ordinary model", comparison.ordinary)):
        if isinstance(clean, ClassificationMetrics) and isinstance(attacked, ClassificationMetrics):
            tables.append(blocks.class_table(clean, attacked, name))
            matrices = matrices or [
                blocks.confusion_table(clean, f"{name}: clean rows"),
                blocks.confusion_table(attacked, f"{name}: attacked rows"),
            ]
    return Section("Each class", tables and [*tables, blocks.CLASS_TABLE_KEY, *matrices])


def _strength_section(fit: TableFit, comparison: Comparison) -> Section:
    caption = "The same two models, as the attack grows."
    if fit.table.threat and set(fit.table.threat.columns) & set(fit.table.categories):
        caption += " Labels may be switched at any size above 0."
    if comparison.retrained is not None:
        caption += " Each dot is what another --radius would give: a model trained at that radius, and attacked at it."
    picture = Picture(pictures.errors(fit, comparison), caption)
    return Section("If the attack is weaker or stronger", [picture] if np.ptp(comparison.curves, axis=1).any() else [])


def _rows_section(comparison: Comparison) -> Section:
    rows, model, found = comparison.held_out, comparison.model, []
    if isinstance(rows, ThreatenedRows):
        found = blocks.worst_rows_table(rows.audit(model, model.radius_).worst_rows(5))
    return Section("Attacks that still work on the robust model", found)


def _coefficient_sections(fit: TableFit) -> list[Section]:
    table, model = fit.table, fit.model
    coefficients, names = np.atleast_2d(model.coef_), table.feature_names
    sizes = np.abs(coefficients).max(axis=0)
    order = np.argsort(-sizes, kind="stable")
    used, unused = np.split(order, [np.count_nonzero(sizes > 1e-6 * sizes.max())])
    if not table.classes:
        scores, effect = ["coefficient"], "the prediction"
    elif len(table.classes) == 2:
        scores, effect = ["coefficient"], f"the log-odds of {table.classes[1]!r}"
    else:
        scores, effect = list(table.classes), "each class's score"
    unit = "standard deviation" if table.scaled else "unit"
    text = f"The change in {effect} for one {unit} of each numeric column."
    if table.threat and table.scaled:
        text += " For whole numbers that vary by less than 1, it is for a step of 1."
    if table.categories:
        text += " A category's labels are measured against its commonest one."
    shown: list[Block] = [Picture(pictures.coefficients(fit, used), text)] if len(used) else []
    if len(unused):
        shown.append(f"It gives no weight to {listing(names[j] for j in unused)}.")
    rows = [(names[j], *(f"{value + 0.0:.4g}" for value in coefficients[:, j])) for j in used[:_LISTED]]
    rows.append(("(intercept)", *(f"{value:.4g}" for value in np.atleast_1d(model.intercept_))))
    rest = [f"These are the {_LISTED} largest, and model.json has them all."] * (len(used) > _LISTED)
    listed = Section("Coefficients", [TextTable(rows, ("feature", *scores), figures=True), *rest], folded=True)
    return [Section("What the model relies on", shown), listed]


def _method_section(fit: TableFit) -> Section:
    model, comparison, text = fit.model, fit.comparison, []
    if comparison:
        total, held = fit.table.row_count, len(comparison.held_out.examples.targets)
        alike = ", with the same class weights and threshold" * comparison.balanced
        refit = f" The saved model was then fitted to all {total:,}." * (not fit.streamed)
        text.append(
            f"The ordinary model is {words.ordinary_name(fit)}{alike}. The models were fitted to {total - held:,} rows "
            f"and tested on the other {held:,}.{refit} Attacked errors are exact worst cases, not a search's."
        )
    rows = [("Solver", model.solver), ("Status", str(model.status_)), ("Ridge", f"{model.ridge:.3g}")]
    if not np.isnan(model.duality_gap_):
        rows += [
            ("Training objective", f"{model.objective_:.9g}"),
            ("Lower bound on any linear model's", f"{model.objective_ * (1 - model.duality_gap_):.9g}"),
        ]
    rows.append(("Iterations" if model.solver == "exact" else "Epochs", f"{model.n_iter_:,}"))
    if not fit.table.threat and not fit.table.classes:
        size = as_norm(model.norm).dual(model.coef_[fit.table.attackable])
        rows.append(("Most that the attack can move any prediction", f"{model.radius_ * size:.4g}"))
    elif not fit.table.threat and comparison:
        median = np.quantile(comparison.model.certified_radius(*comparison.held_out.examples), 0.5, method="lower")
        rows.append(("Radius that half of the held-out rows withstand", f"{median:.4g}"))
    return Section("Method and certificate", [*text, words.certificate(fit), TextTable(rows)], folded=True)


def _table_section(fit: TableFit) -> Section:
    table, rows = fit.table, []
    for column in table.columns[:_LISTED]:
        if isinstance(column, Categories):
            role = f"categories: {listing(column.levels)}"
        else:
            role = (
                f"numbers: mean {blocks.number(column.mean)}" + f", scale {blocks.number(column.scale)}" * table.scaled
            )
        rows.append((column.name, role + ", with an indicator of missing values" * column.indicator))
    rows += [(name, f"left out as {reason}") for name, reason in table.left_out.items()]
    read: list[Block] = [" ".join(words.description(fit)), TextTable(rows, header=("column", "read as"))]
    return Section("How the table was read", read, folded=True)
