"""What `saddlecast train` concludes, in sentences and one table. The terminal and the report page share them."""

import numpy as np

from saddlecast._core.outcome import Status
from saddlecast._core.phrases import listing, plural
from saddlecast._io.page import TextTable
from saddlecast._norms import as_norm
from saddlecast._tabular.audit.report_blocks import class_table, missed_classes, number, percent, threat_clause
from saddlecast._tabular.models import KIND_NAMES

from .comparison import Comparison
from .outcomes import Outcome, Pair
from .training import TableFit


def summary(fit: TableFit) -> str:
    """The result in plain text."""
    paragraphs = ["\n".join(description(fit)), "\n".join(filter(None, [choice(fit), about_the_fit(fit)]))]
    if comparison := fit.comparison:
        paragraphs.append(error_table(fit, comparison).text)
        if by_class := comparison.robust.class_metrics:
            paragraphs.append(class_table(*by_class, "").text)
        paragraphs.append(difference(fit, comparison))
    result = "\n".join(["\n\n".join(paragraphs), *shortfalls(fit)])
    return f"{result}\n\n{fit.more_rows.sentence}" if fit.more_rows else result


def description(fit: TableFit) -> list[str]:
    """What was read, what attack it was trained against, and how."""
    table, model = fit.table, fit.model
    numeric = plural(int(table.attackable.sum()), "numeric column")
    lines = [f"Read {plural(table.row_count, 'row')} with {numeric}. {table.task_sentence}"]
    if table.classes:
        classes = listing(table.classes)
        if len(table.classes) > 2:
            one_against_the_rest = getattr(model, "multi_class_", None) == "ovr"
            classes += " (each fitted against the rest)" if one_against_the_rest else " (one multinomial model)"
        lines.append(f"Classes: {classes}.")
        if model.class_weight:
            weights = [f"{label!r} {weight:.3g}" for label, weight in model.class_weight.items()]
            lines.append(f"Class weights: {', '.join(weights)}. The probabilities are those of rows so weighted.")
        if threshold := getattr(model, "threshold", None):
            rare = table.classes[table.rarest_class]
            least = threshold if table.rarest_class else 1 - threshold
            lines.append(f"It predicts {rare!r} where that class's probability is above {least:.4g}.")
    if table.threat:
        return lines + table.threat._sentences(model.radius_)
    if table.categories:
        lines.append(f"Categories, which are neither scaled nor attacked: {listing(table.categories, 40)}.")
    chosen = ", chosen automatically," if fit.automatic_radius else ""
    attack = f"The attack has radius {model.radius_:.4g}{chosen} in the {model.norm} norm"
    return [*lines, f"{attack}: {as_norm(model.norm).description}.", table.radius_sentence]


def choice(fit: TableFit) -> str:
    """Which kind of model the folds chose, and on what figures. It is empty if there was nothing to choose."""
    if fit.choice is None:
        return ""
    losses, chosen = fit.choice.losses, fit.choice.kind
    other = min((kind for kind in losses if kind != chosen), key=losses.__getitem__)
    tie = ". That is a tie, which goes to the simpler model" if losses[other] < losses[chosen] else ""
    name = {0: "squared error", 2: "AUC"}.get(len(fit.table.classes), "log-loss")
    ours, theirs = (number(1 - losses[kind] if name == "AUC" else losses[kind]) for kind in (chosen, other))
    error = number(float(f"{fit.choice.standard_error:.2g}"))
    return (
        f"Chosen: robust {KIND_NAMES[chosen]}. In held-out folds its worst-case {name} is {ours}, and the "
        f"other kind's {theirs}, with a standard error of {error}{tie}."
    )


def about_the_fit(fit: TableFit) -> str:
    """The trees' size, or a linear model's certificate."""
    model = fit.model
    if fit.kind == "boosting":
        return f"The model is a sum of {plural(len(model.ensemble_.roots), 'tree')} of depth up to {model.max_depth_}."
    if model.solver == "sgd" and np.isnan(model.duality_gap_):
        return "Not certified: on a table this large, SGD gives no bound on its distance from the optimum."
    if model.solver == "sgd" and not model.status_.success:
        return f"Not certified: SGD stopped at a relative duality gap of {model.duality_gap_:.2g}."
    if model.status_ == Status.UNBOUNDED:
        return "No optimum to certify: a class can be separated even under the attack."
    gap = max(model.duality_gap_, np.finfo(float).eps)
    return f"Certified: the training objective is within a relative {gap:.1e} of the best that a linear model has."


def measure(fit: TableFit, comparison: Comparison) -> str:
    if not fit.table.classes:
        return "RMS error"
    return "balanced error rate" if comparison.yardstick.balanced else "error rate"


def constant_name(fit: TableFit) -> str:
    return "the commonest class" if fit.table.classes else "the mean"


def ordinary_name(fit: TableFit) -> str:
    if fit.kind == "boosting":
        return "the same boosting, tuned and trained with no threat"
    if fit.streamed:
        return f"{'logistic regression' if fit.table.classes else 'least squares'}, by the same SGD"
    return f"cross-validated {'logistic' if fit.table.classes else 'ridge'} regression"


def named_outcomes(fit: TableFit, comparison: Comparison) -> dict[str, Outcome]:
    """Every model that was measured, under the name that tables give it."""
    own = f" ({fit.kind})" if fit.choice else ""
    outcomes = {f"Robust model{own}": comparison.robust, f"Ordinary model{own}": comparison.ordinary}
    for kind, rivals in comparison.kinds.items():
        if kind != fit.kind:
            name = KIND_NAMES[kind].capitalize()
            outcomes |= {f"{name}, robust": rivals.robust, f"{name}, ordinary": rivals.ordinary}
    if comparison.without:
        outcomes["Ordinary, without the attacked columns"] = comparison.without
    return outcomes | {f"Always {constant_name(fit)}": comparison.constant}


def error_table(fit: TableFit, comparison: Comparison) -> TextTable:
    """Each model's error and, for two classes under a threat, its AUC."""
    auc_header = ("clean AUC", "attacked AUC") if _aucs(comparison.robust) else ()
    rows = [
        (name, *(_error(fit, error) for error in one.errors), *(_aucs(one) or ["–" for _ in auc_header]))
        for name, one in named_outcomes(fit, comparison).items()
    ]
    header = ("", "clean", "attacked", *auc_header)
    name, held = measure(fit, comparison), len(comparison.yardstick.targets)
    return TextTable(rows, header, f"{name[0].upper()}{name[1:]} on {held:,} held-out rows", figures=True)


def _aucs(outcome: Outcome) -> list[str]:
    return [f"{one.auc:.3f}" for one in outcome.probabilities or () if one.auc is not None]


def verdict(fit: TableFit) -> str:
    """What the attack does to the ordinary model and to the robust one, and what robustness costs."""
    comparison, table = fit.comparison, fit.table
    if comparison is None:
        return " ".join([*shortfalls(fit), "No rows were held out, so the error is not known.", about_the_fit(fit)])
    ours, theirs = comparison.robust.errors, comparison.ordinary.errors
    attack = threat_clause(table.threat) if table.threat else "If the numeric columns are changed as shown below"
    effect = (
        f"{attack}, an ordinary model's {measure(fit, comparison)} {_change(fit, theirs)}. "
        f"The robust model's {_change(fit, ours)}."
    )
    cost = _less(fit, ours.clean, theirs.clean)
    price = f"costs {_gap(fit, cost)}" if cost > 0 else "costs nothing"
    sentences = [effect, f"On honest rows, robustness {price}.", difference(fit, comparison)]
    if fit.choice:
        sentences.append(f"Held-out folds chose the kind of both: {KIND_NAMES[fit.kind]}.")
    return " ".join([*sentences, *shortfalls(fit)])


def difference(fit: TableFit, comparison: Comparison) -> str:
    gain = _less(fit, comparison.ordinary.errors.attacked, comparison.robust.errors.attacked)
    error = comparison.ordinary.standard_errors.attacked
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
    comparison, found = fit.comparison, []
    missed = missed_classes(fit.on_training_rows) if fit.on_training_rows else ""
    missed = missed and f"{missed} Those are its own training rows."
    if comparison:
        errors = comparison.robust.errors
        if by_class := comparison.robust.class_metrics:
            clean, attacked = by_class
            missed = missed_classes(clean, attacked) or missed
            if absent := clean.support.index[clean.support == 0].tolist():
                found.append(f"No held-out row is of the class {listing(absent, 4)}, so its recall is not known.")
        if errors.attacked >= (constant := comparison.constant.errors.attacked) * (1 - 1e-12):
            always = f"always predicting {constant_name(fit)} ({_error(fit, constant)})"
            found.append(f"Under this attack it does no better than {always}.")
        elif comparison.loses_to(comparison.ordinary):
            found.append("On this table, the ordinary model withstands the attack better.")
        elif comparison.loses_to(comparison.without):
            found.append("On this table, it is better to leave out the attacked columns.")
    if missed:
        remedy = "--class-weight balanced" if fit.model.class_weight is None else "a larger --class-weight for it"
        if len(fit.table.classes) == 2:
            remedy += " or --threshold"
        found.insert(0, f"{missed} To find more, try {remedy}.")
    return found


def is_sound(fit: TableFit) -> bool:
    """Good news needs held-out rows, on which the model is not a standard error behind the ordinary one."""
    if fit.comparison is None or fit.doubts or shortfalls(fit):
        return False
    ordinary = fit.comparison.ordinary
    return bool(fit.comparison.robust.errors.attacked <= ordinary.errors.attacked + ordinary.standard_errors.attacked)


def _error(fit: TableFit, value: float) -> str:
    if fit.table.classes:
        return percent(value)
    return f"{value:,.0f}" if value >= 1e3 else f"{value:#.4g}".rstrip(".")


def _change(fit: TableFit, errors: Pair[float]) -> str:
    before, after = _error(fit, errors.clean), _error(fit, errors.attacked)
    return f"stays at {before}" if before == after else f"rises from {before} to {after}"


def _less(fit: TableFit, error: float, other: float) -> float:
    """The difference of two errors as they are printed, so that a reader's own subtraction agrees."""
    first, second = (float(_error(fit, value).replace(",", "").removesuffix("%")) for value in (error, other))
    return (first - second) / (100 if fit.table.classes else 1)


def _gap(fit: TableFit, value: float) -> str:
    return f"{100 * value:.1f} points" if fit.table.classes else number(float(f"{value:.3g}"))
