"""A forecast in words: how to train, what to expect, which method answered, and whether real runs bear it out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from saddlecast._core.phrases import plural
from saddlecast._forecasting.problem.curves import Curves, provenance_of
from saddlecast._forecasting.problem.problem import criterion_of
from saddlecast._forecasting.studies.check import Check
from saddlecast._forecasting.studies.study import Outlook, Study

_TOO_SCATTERED = 0.1  # A gap this large may be within the runs' scatter, but then they check nothing.


@dataclass(frozen=True)
class Verdict:
    text: str
    sound: bool


def verdict_on(found: Outlook, warnings: Sequence[str]) -> Verdict:
    expected, runs = found.main.forecast, found.main.runs
    if expected.status == "exhausted":
        return Verdict(f"There is no whole forecast. {expected.message}", False)
    if not expected.success:
        return Verdict(f"Training is forecast to fail. {expected.message}", False)
    first, last = expected.adversarial_risk[[0, -1]]
    course = f"On the {expected.measured_on} the adversarial risk goes from {first:.4g} to {last:.4g}."
    if found.optimum:
        course += f" At the optimum it is {found.optimum.adversarial_risk:.4g}."
    if runs is not None and not runs.success:
        return Verdict(f"Do not trust this forecast. {runs.message} {course}", False)
    checked = _checked(found.check, expected, warned=bool(warnings))
    return Verdict(f"{_advice(found)} {course} {source_of(expected)} {checked.text}".rstrip(), checked.sound)


def source_of(curves: Curves) -> str:
    """Which method answered."""
    if curves.method == "runs":
        return f"The forecast is {curves.message[0].lower()}{curves.message[1:]}"
    if provenance_of(curves).trusted:
        return "The forecast comes from the ODE, which is trusted here."
    return "The forecast is the theory's own curve, as was asked."


def plan_sentence(found: Outlook) -> str:
    assert found.best_constant is not None
    planned = found.final(found.main, "objective")
    constant = found.final(found.best_constant, "objective")
    sentence = (
        f"The plan ends at an objective of {planned:.5g} on the {found.main.judged.forecast.measured_on}, and the best "
        f"constant rate, {found.best_constant.learning_rate:.3g}, at {constant:.5g}."
    )
    if found.optimum and not found.problem.validation and 0 < 1e-9 * abs(planned) < planned - found.optimum.objective:
        ratio = (constant - found.optimum.objective) / (planned - found.optimum.objective)
        sentence += f" The constant rate leaves {ratio:.2f} times the plan's excess over the optimum."
    return sentence


def settings_of(found: Outlook) -> dict[str, str]:
    study, problem = found.study, found.problem
    curves = found.main.forecast
    horizon = f"t = {curves.time[-1]:.4g}"
    if curves.step is not None:
        horizon = f"{plural(int(curves.step[-1]), 'step')} of {plural(found.batch_size, 'sample')}, which is {horizon}"
    attack = f"{criterion_of(problem).norm.symbol}, of radius {problem.radius:g}"
    if problem.training_radius is not None:
        attack += f"; in training, {problem.training_radius}"
    extras = {"ridge": problem.ridge, "label noise": problem.noise_std, "clean share": problem.clean_share}
    loss = [problem.loss.name, *(f"{name} {value:g}" for name, value in extras.items() if value)]
    if problem.fit_intercept:
        loss.append("with an intercept")
    return {
        "Attack": attack,
        "Loss": ", ".join(loss),
        "Optimizer": optimizer_of(study) + (", in shuffled epochs" if study.shuffle else ""),
        "Learning rate": _rate_in_both_units(found),
        "Horizon": horizon,
        "Measured on": f"the {curves.measured_on}" + (", and on held-out rows" if curves.validation else ""),
    }


def optimizer_of(study: Study) -> str:
    """Its name, and any settings but the rate."""
    if study.optimizer is None:
        return "SGD"
    settings = ", ".join(f"{name}={value}" for name, value in vars(study.optimizer).items() if name != "lr" and value)
    return type(study.optimizer).__name__ + (f"({settings})" if settings else "")


def _advice(found: Outlook) -> str:
    """How to train, and what to expect of it."""
    curves = found.main.judged.forecast
    if found.clock.name == "epochs":
        length = f"{curves.time[-1] * found.clock.per_time:.4g} epochs"
    else:
        length = f"t = {curves.time[-1]:.4g}" if curves.step is None else plural(int(curves.step[-1]), "step")
    if curves.accuracy is None:
        clean, attacked = (found.final(found.main, name) for name in ("risk", "adversarial_risk"))
        figures = f"a risk of {clean:.4g}, and of {attacked:.4g} under attack"
    else:
        clean, attacked = (found.final(found.main, name) for name in ("accuracy", "robust_accuracy"))
        figures = f"{clean:.1%} accuracy, and {attacked:.1%} under attack"
    hint = ", though new rows will do worse" if curves.measured_on == "training rows" else ""
    name = optimizer_of(found.study).partition("(")[0]
    return f"Train with {name} for {length}, {_rate(found)}. On the {curves.measured_on}, expect {figures}{hint}."


def _rate(found: Outlook) -> str:
    rate = found.main.learning_rate
    symbol = "lr" if found.study.optimizer else "γ"
    if found.best_constant:
        peak = found.rates(rate, np.linspace(0, found.main.forecast.time[-1], 1000)).max()
        return f"on the planned schedule, which peaks at {symbol} = {peak:.3g}"
    return f"at {symbol} = {rate:g}" if isinstance(rate, int | float) else f"under {rate}"


def _rate_in_both_units(found: Outlook) -> str:
    """Naming an optimizer changes the units of the rate that the user gives, so a number is shown in both."""
    rate = found.main.learning_rate
    dimension = found.problem.dimension
    if found.best_constant:
        return "planned, and stored in schedule.json"
    if not isinstance(rate, int | float):
        return str(rate)
    if found.study.optimizer:
        described = f"lr = {rate:g} a step, as in PyTorch, which is γ = d·lr = {rate * dimension:.3g}"
    elif found.main.forecast.step is None:
        described = f"γ = {rate:g}"
    else:
        described = f"γ = {rate:g}, which is lr = γ/d = {rate / dimension:.3g} a step, as in PyTorch"
    return described + (" (chosen to be safe)" if found.study.grid["learning_rate"] == ["auto"] else "")


def _checked(check: Check | None, expected: Curves, *, warned: bool) -> Verdict:
    if check is None:
        return Verdict("" if expected.method == "runs" else "No real runs were made to check it.", not warned)
    runs = plural(check.runs, "other run" if expected.method == "runs" else "real run")
    gaps = f"{check.in_risk:.1%} in risk"
    if check.in_accuracy is not None:
        gaps += f" and {100 * check.in_accuracy:.1f} points in accuracy"
    measured = f"its largest gap from the mean of {runs} is {gaps}"
    if not check.agrees:
        return Verdict(f"The forecast is only a rough guide here: {measured}. The figures above are the runs'.", False)
    if check.largest > _TOO_SCATTERED:
        return Verdict(f"The runs scatter too widely to check it: {measured}. More --runs would tell.", not warned)
    scatter = " That is within the scatter of runs." if check.largest > 0.03 else ""
    return Verdict(f"The forecast holds: {measured}.{scatter}", True)
