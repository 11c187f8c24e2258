"""What `saddlecast train` concludes, in sentences and one table. The terminal and the report page share them."""

import numpy as np

from saddlecast._core.outcome import Status
from saddlecast._core.phrases import listing, plural
from saddlecast._io.page import TextTable
from saddlecast._norms import as_norm
from saddlecast._tabular.audit.metrics import ClassificationMetrics
from saddlecast._tabular.audit.report_blocks import class_table, missed_classes, number, percent, threat_clause

from .comparison import Comparison
from .training import TableFit


def summary(fit: TableFit) -> str:
    """The result in plain text."""
    paragraphs = ["\n".join(description(fit)), certificate(fit)]
    if comparison := fit.comparison:
        paragraphs.append(error_table(fit, comparison).text)
        clean, attacked, *_ = comparison.robust
        if isinstance(clean, ClassificationMetrics) and isinstance(attacked, ClassificationMetrics):
            paragraphs.append(class_table(clean, attacked, "").text)
        paragraphs.append(difference(fit, comparison))
    return "\n".join(["\n\n".join(paragraphs), *shortfalls(fit)])


def description(fit: TableFit) -> list[str]:
    """What was read, what attack it was trained against, and how."""
    table, model = fit.table, fit.model
    numeric = plural(int(table.attackable.sum()), "numeric column")
    lines = [f"Read {plural(table.row_count, 'row')} with {numeric}. {table.task_sentence}"]
    if table.classes:
        kind = "one multinomial model" if model.multi_class == "multinomial" else "each fitted against the rest"
        lines.append(f"Classes: {listing(table.classes)}{f' ({kind})' * (len(table.classes) > 2)}.")
        if model.class_weight:
            weights = [f"{label!r} {weight:.3g}" for label, weight in model.class_weight.items()]
            lines.append(f"Class weights: {', '.join(weights)}. The probabilities are those of rows so weighted.")
        if hasattr(model, "threshold"):
            rare, least = table.classes[table.rarest_class], abs(1 - table.rarest_class - model.threshold)
            lines.append(f"It predicts {rare!r} where that class's probability is above {least:.4g}.")
    if table.threat:
        return lines + table.threat._sentences(model.radius_)
    if table.categories:
        lines.append(f"Categories, which are neither scaled nor attacked: {listing(table.categories, 40)}.")
    chosen = ", chosen automatically," if fit.automatic_radius else ""
    attack = f"The attack has radius {model.radius_:.4g}{chosen} in the {model.norm} norm"
    return [*lines, f"{attack}: {as_norm(model.norm).description}.", table.radius_sentence]


def certificate(fit: TableFit) -> str:
    model = fit.model
    if model.solver == "sgd" and np.isnan(model.duality_gap_):
        return "Not certified: on a table this large, SGD gives no bound on its distance from the optimum."
    if model.solver == "sgd" and not model.status_.success:
        return f"Not certified: SGD stopped at a relative duality gap of {model.duality_gap_:.2g}."
    if model.status_ == Status.UNBOUNDED:
        return "No optimum to certify: a class can be separated even under the attack."
    gap = max(model.duality_gap_, np.finfo(float).eps)
    return f"Certified: the training objective is within a relative {gap:.1e} of the best that a linear model has."


def measure(fit: TableFit, comparison: Comparison) -> str:
    return "balanced error rate" if comparison.balanced else "error rate" if fit.table.classes else "RMS error"


def constant_name(fit: TableFit) -> str:
    return "the commonest class" if fit.table.classes else "the mean"


def ordinary_name(fit: TableFit) -> str:
    name = "logistic regression" if fit.table.classes else "least squares" if fit.streamed else "ridge regression"
    return f"{name}, by the same SGD" if fit.streamed else f"cross-validated {name}"


def error_table(fit: TableFit, comparison: Comparison) -> TextTable:
    outcomes = {
        "Robust model": comparison.robust,
        "Ordinary model": comparison.ordinary,
        "Ordinary, without the attacked columns": comparison.without,
        f"Always {constant_name(fit)}": comparison.constant,
    }
    rows = [(name, *(_error(fit, value) for value in one.errors)) for name, one in outcomes.items() if one]
    name, held = measure(fit, comparison), len(comparison.held_out.examples.targets)
    return TextTable(rows, ("", "clean", "attacked"), f"{name[0].upper()}{name[1:]} on {held:,} held-out rows", True)


def verdict(fit: TableFit) -> str:
    """What the attack does to the ordinary model and to the robust one, and what robustness costs."""
    comparison, table = fit.comparison, fit.table
    if comparison is None:
        return " ".join([*shortfalls(fit), "No rows were held out, so the error is not known.", certificate(fit)])
    ours, theirs = comparison.robust.errors, comparison.ordinary.errors
    attack = threat_clause(table.threat) if table.threat else "If the numeric columns are changed as shown below"
    effect = (
        f"{attack}, an ordinary model's {measure(fit, comparison)} {_change(fit, *theirs)}. "
        f"The robust model's {_change(fit, *ours)}."
    )
    cost = _less(fit, ours[0], theirs[0])
    price = f"costs {_gap(fit, cost)}" if cost > 0 else "costs nothing"
    return " ".join([effect, f"On honest rows, robustness {price}.", difference(fit, comparison), *shortfalls(fit)])


def difference(fit: TableFit, comparison: Comparison) -> str:
    gain = _less(fit, comparison.ordinary.errors[1], comparison.robust.errors[1])
    error = comparison.ordinary.standard_errors[1]
    if gain == 0:
        return "Under attack the two models have the same error."
    chance = ", so this may be chance" if abs(gain) < 2 * error else ""
    side = "ahead" if gain > 0 else "behind"
    return (
        f"Under attack the robust model is {side} by {_gap(fit, abs(gain))}, "
        f"with a standard error of {_gap(fit, error)}{chance}."
    )


def shortfalls(fit: TableFit) -> list[str]:
    """Why the model is no good news, though it was fitted rightly: it misses a class, or a simpler one beats it."""
    comparison, on_training_rows = fit.comparison, missed_classes(fit.on_training_rows) if fit.on_training_rows else ""
    missed, found = on_training_rows and f"{on_training_rows} Those are its own training rows.", []
    if comparison:
        clean, attacked, errors, _ = comparison.robust
        if isinstance(clean, ClassificationMetrics) and isinstance(attacked, ClassificationMetrics):
            missed = missed_classes(clean, attacked) or missed
            if absent := clean.support.index[clean.support == 0].tolist():
                found.append(f"No held-out row is of the class {listing(absent, 4)}, so its recall is not known.")
        if errors[1] >= (constant := comparison.constant.errors[1]) * (1 - 1e-12):
            always = f"always predicting {constant_name(fit)} ({_error(fit, constant)})"
            found.append(f"Under this attack it does no better than {always}.")
        elif comparison.loses_to(comparison.ordinary):
            found.append("On this table, the ordinary model withstands the attack better.")
        elif comparison.loses_to(comparison.without):
            found.append("On this table, it is better to leave out the attacked columns.")
    if missed:
        remedy = "--class-weight balanced" if fit.model.class_weight is None else "a larger --class-weight for it"
        found.insert(0, f"{missed} To find more, try {remedy}{' or --threshold' * (len(fit.table.classes) == 2)}.")
    return found


def is_sound(fit: TableFit) -> bool:
    """Good news needs held-out rows, on which the model is not a standard error behind the ordinary one."""
    if fit.comparison is None or fit.doubts or shortfalls(fit):
        return False
    ordinary = fit.comparison.ordinary
    return bool(fit.comparison.robust.errors[1] <= ordinary.errors[1] + ordinary.standard_errors[1])


def _error(fit: TableFit, value: float) -> str:
    return percent(value) if fit.table.classes else f"{value:,.0f}" if value >= 1e3 else f"{value:#.4g}".rstrip(".")


def _change(fit: TableFit, clean: float, attacked: float) -> str:
    before, after = _error(fit, clean), _error(fit, attacked)
    return f"stays at {before}" if before == after else f"rises from {before} to {after}"


def _less(fit: TableFit, error: float, other: float) -> float:
    """The difference of two errors as they are printed, so that a reader's own subtraction agrees."""
    first, second = (float(_error(fit, value).replace(",", "").removesuffix("%")) for value in (error, other))
    return (first - second) / (100 if fit.table.classes else 1)


def _gap(fit: TableFit, value: float) -> str:
    return f"{100 * value:.1f} points" if fit.table.classes else number(float(f"{value:.3g}"))
