"""The report page of `saddlecast train`. Its first screen is for a reader who has to decide, and the rest is detail."""

import numpy as np

from saddlecast._core.phrases import listing
from saddlecast._io.page import Block, Page, Picture, Section, TextTable
from saddlecast._io.tables.encoding import Categories, Numbers
from saddlecast._norms import as_norm
from saddlecast._tabular.audit import report_blocks as blocks

from . import pictures, verdict as words
from .comparison import Comparison
from .held_out import HeldOut, ThreatenedRows
from .training import TableFit

_LISTED = 200  # Heuristic: keeps a wide table's page readable.


def report(fit: TableFit) -> Page:
    """The verdict, the attack and the errors; then the classes, what the model relies on and how it was all done."""
    table, comparison = fit.table, fit.comparison
    sections = [Section("", [_attack_table(fit), *([words.error_table(fit, comparison)] if comparison else [])])]
    if comparison:
        sections += [
            _class_section(comparison),
            _strength_section(fit, comparison),
            _probability_section(fit, comparison),
            _rows_section(fit, comparison),
        ]
    if fit.more_rows:
        sections.append(fit.more_rows.section())
    sections += _tree_sections(fit) if fit.kind == "boosting" else _coefficient_sections(fit)
    sections += [_method_section(fit), _table_section(fit)]
    title = f"A robust model of {table.target.name}, from {table.name}"
    shown = [section for section in sections if section.blocks]
    return Page(title, words.verdict(fit), words.is_sound(fit), fit.doubts, shown, [*table.notes, *fit.notes])


def _attack_table(fit: TableFit) -> TextTable:
    if fit.table.threat:
        return blocks.threat_table(fit.table.threat, fit.model.radius_)
    sizes = np.abs(np.atleast_2d(fit.model.coef_))[:, fit.table.attackable].max(axis=0)
    numeric = [column for column in fit.table.columns if isinstance(column, Numbers)]
    units = {numeric[j].name: numeric[j].scale for j in np.argsort(-sizes, kind="stable")}
    return blocks.norm_table(units, fit.model.radius_, fit.model.norm)


def _class_section(comparison: Comparison) -> Section:
    robust, ordinary = comparison.robust.class_metrics, comparison.ordinary.class_metrics
    if robust is None or ordinary is None:
        return Section("Each class", [])
    shown: list[Block] = [
        blocks.class_table(*robust, "Robust model"),
        blocks.class_table(*ordinary, "Ordinary model"),
        blocks.CLASS_TABLE_KEY,
        blocks.confusion_table(robust.clean, "Robust model: clean rows"),
        blocks.confusion_table(robust.attacked, "Robust model: attacked rows"),
    ]
    return Section("Each class", shown)


def _strength_section(fit: TableFit, comparison: Comparison) -> Section:
    caption = "The robust and the ordinary model, as the attack grows."
    if fit.table.threat and set(fit.table.threat.columns) & set(fit.table.categories):
        caption += " Labels may be switched at any size above 0."
    if comparison.retrained is not None:
        caption += " Each dot is what another --radius would give: a model trained at that radius, and attacked at it."
    picture = Picture(pictures.errors(fit, comparison), caption)
    return Section("If the attack is weaker or stronger", [picture] if np.ptp(comparison.curves, axis=1).any() else [])


def _probability_section(fit: TableFit, comparison: Comparison) -> Section:
    title, figures = "How far the probabilities can be trusted", comparison.robust.probabilities
    if figures is None:
        return Section(title, [])
    caption = (
        "The robust model, on groups of held-out rows. Its probabilities are trained to be right under attack, where "
        f"they are off by {100 * figures.attacked.calibration_error:.1f} points on average. On honest rows they are "
        f"off by {100 * figures.clean.calibration_error:.1f}. Chance accounts for some of that."
    )
    if comparison.yardstick.class_weight:
        caption += " Rows count by their class's weight, as in training."
    rows = [
        (name, *(f"{one.log_loss:.3f}" for one in outcome.probabilities))
        for name, outcome in words.named_outcomes(fit, comparison).items()
        if outcome.probabilities
    ]
    losses = TextTable(rows, ("", "clean", "attacked"), "Log-loss (lower is better)", figures=True)
    return Section(title, [Picture(pictures.calibration(fit, figures), caption), losses])


def _rows_section(fit: TableFit, comparison: Comparison) -> Section:
    rows, found = comparison.held_out, []
    if isinstance(rows, ThreatenedRows):
        found = blocks.worst_rows_table(rows.audit(comparison.model, fit.model.radius_).worst_rows(5))
    return Section("Attacks that still work on the robust model", found)


def _tree_sections(fit: TableFit) -> list[Section]:
    shares = fit.model.feature_importances_
    used, unused = np.split(np.argsort(-shares, kind="stable"), [np.count_nonzero(shares)])
    caption = (
        "How much the splits on each column lowered the worst-case loss in training. "
        f"The columns that are open to attack gave {shares[fit.model.attacked_].sum():.0%} of it."
    )
    shown: list[Block] = [Picture(pictures.importances(fit, used), caption)] if len(used) else []
    if len(unused):
        shown.append(f"It makes no use of {listing(fit.table.columns[j].name for j in unused)}.")
    return [Section("What the model relies on", shown)]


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
    rest = [f"These are the {_LISTED} largest, and model.json has them all."] if len(used) > _LISTED else []
    listed = Section("Coefficients", [TextTable(rows, ("feature", *scores), figures=True), *rest], folded=True)
    return [Section("What the model relies on", shown), listed]


def _method_section(fit: TableFit) -> Section:
    comparison = fit.comparison
    shown: list[Block] = []
    if fit.choice:
        shown.append(f"{words.choice(fit)} The folds held out {fit.choice.rows:,} rows, drawn from the whole table.")
    if comparison:
        total, held = fit.table.row_count, len(comparison.yardstick.targets)
        alike = ", with the same class weights and threshold" if comparison.yardstick.balanced else ""
        sentences = [
            f"The ordinary model is {words.ordinary_name(fit)}{alike}.",
            f"The models were fitted to {total - held:,} rows and tested on the other {held:,}.",
        ]
        if not fit.streamed:
            sentences.append(f"The saved model was then fitted to all {total:,}.")
        if all(outcome.proved for outcome in comparison.outcomes):
            sentences.append("Attacked errors are exact worst cases, not a search's.")
        shown.append(" ".join(sentences))
    shown.append(words.about_the_fit(fit))
    if fit.kind == "boosting":
        return Section("Method", shown, folded=True)
    return Section("Method and certificate", [*shown, _certificate_table(fit)], folded=True)


def _certificate_table(fit: TableFit) -> TextTable:
    model, comparison = fit.model, fit.comparison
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
    elif comparison and isinstance(comparison.held_out, HeldOut):
        median = np.quantile(comparison.model.certified_radius(*comparison.held_out.examples), 0.5, method="lower")
        rows.append(("Radius that half of the held-out rows withstand", f"{median:.4g}"))
    return TextTable(rows)


def _table_section(fit: TableFit) -> Section:
    table, rows = fit.table, []
    for column in table.columns[:_LISTED]:
        if isinstance(column, Categories):
            role = f"categories: {listing(column.levels)}"
        else:
            role = f"numbers: mean {blocks.number(column.mean)}"
            if table.scaled and fit.kind == "linear":
                role += f", scale {blocks.number(column.scale)}"
        if column.indicator:
            role += ", with an indicator of missing values"
        rows.append((column.name, role))
    rows += [(name, f"left out as {reason}") for name, reason in table.left_out.items()]
    read: list[Block] = [" ".join(words.description(fit)), TextTable(rows, header=("column", "read as"))]
    return Section("How the table was read", read, folded=True)
