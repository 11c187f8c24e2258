"""`saddlecast forecast`: the learning curve for a table or an experiment file, checked against real runs."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from ._options import COUNT, out_option, table_options


class _Size(click.FloatRange):
    """A number that is finite too, which a range alone does not ensure."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if not math.isfinite(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


_AT_LEAST_0 = _Size(min=0)
_ABOVE_0 = _Size(min=0, min_open=True)
_GRID = ("radius", "training_radius", "clean_share", "learning_rate", "ridge", "batch_size")
_FOR_EXPERIMENTS_TOO = ("loss", "runs", "seed", "norm", "shuffle")
_OPTIMIZER = ("optimizer", "momentum", "weight_decay")
_SCHEDULE_FILES = "saddlecast.schedule_files"  # A key of the context's `meta`.


def _schedules(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[object]:
    """Numbers, schedules from their files and, for a learning rate, names."""

    def schedule(text: str) -> object:
        if text.endswith(".json"):
            from saddlecast.schedules import load

            context.meta.setdefault(_SCHEDULE_FILES, []).append(Path(text))
            return load(text)
        if text[:1].isalpha() and option.name == "learning_rate":
            return text
        return _AT_LEAST_0.convert(text, option, context)

    return [schedule(text) for text in values]


@click.command("forecast")
@click.argument("source", metavar="TABLE|EXPERIMENT.toml")
@click.option("--radius", metavar="R", type=_AT_LEAST_0, multiple=True, help="How far an attacker may move a row.")
@click.option(
    "--training-radius",
    metavar="R",
    multiple=True,
    callback=_schedules,
    help="The attack in training: a number, or a schedule's .json file.  [default: --radius]",
)
@click.option(
    "--clean-share", metavar="SHARE", type=_Size(0, 1), multiple=True, help="The clean loss's share in training."
)
@click.option(
    "--learning-rate",
    metavar="RATE",
    multiple=True,
    callback=_schedules,
    help="A number, planned, polyak, line-search or a schedule's .json file. A number is PyTorch's lr with "
    "--optimizer, --momentum or --weight-decay, and otherwise γ = d·lr.  [default: a safe constant]",
)
@click.option("--norm", type=click.Choice(["l2", "linf"]), default="l2", help="How the attack is measured.")
@click.option("--optimizer", type=click.Choice(["sgd", "nesterov", "adam", "adamw"]), help="As in PyTorch.")
@click.option("--momentum", metavar="BETA", type=_AT_LEAST_0, help="SGD's momentum, or Adam's first beta.")
@click.option("--weight-decay", metavar="WEIGHT", type=_AT_LEAST_0, help="As in PyTorch.")
@click.option("--shuffle", is_flag=True, help="Go through shuffled epochs, and do not draw rows with replacement.")
@click.option(
    "--loss", metavar="NAME", help="squared, huber, absolute, logistic, hinge or softmax.  [default: by task]"
)
@click.option("--ridge", metavar="WEIGHT", type=_AT_LEAST_0, multiple=True, help="The penalty on the weights.")
@click.option("--batch-size", metavar="N", type=COUNT, multiple=True, help="The samples in a step.")
@click.option("--horizon", "times", metavar="T", type=_ABOVE_0, help="When to stop, as steps/d.  [default: 30]")
@click.option("--steps", metavar="N", type=COUNT, help="When to stop, in steps.")
@click.option("--epochs", metavar="N", type=_ABOVE_0, help="When to stop, in passes over the table.")
@click.option(
    "--method",
    type=click.Choice(["auto", "ode"]),
    default="auto",
    help="auto gives the mean of real training, and ode the theory's own curve.  [default: auto]",
)
@click.option("--time-limit", metavar="SECONDS", type=_ABOVE_0, help="The most to spend on a forecast's own runs.")
@click.option(
    "--runs",
    metavar="N",
    type=click.IntRange(min=0),
    help="Real runs that check the forecast.  [default: up to 200, as fit in a few seconds; 0 in a sweep]",
)
@click.option("--seed", metavar="N", type=click.IntRange(min=0), default=0, help="Seeds the runs and any sampling.")
@click.option(
    "--holdout",
    metavar="SHARE",
    type=_Size(0, 0.9),
    help="Rows to measure on, not train on.  [default: 0.2 of 200 rows or more]",
)
@click.option("--intercept/--no-intercept", default=True, help="Fit a bias, which is not attacked.")
@click.option("--positive", metavar="CLASS", help="The class to tell from all the others.")
@click.option("--scheduler", metavar="ADDRESS", help="A Dask scheduler on which to run a sweep.")
@out_option("forecast", "report.html, curves.csv and summary.json")
@table_options
@click.pass_context
def command(
    context: click.Context,
    source: str,
    out: Path,
    scheduler: str | None,
    method: str,
    time_limit: float | None,
    **options: Any,
) -> None:
    """Forecast adversarial training, and check it against real runs.

    TABLE is CSV, TSV, gzip, Parquet, Excel or .npz, or - for standard input, and needs --target and --radius. An
    experiment file describes a Gaussian model, and options take the place of its keys.

    Repeat --radius, --learning-rate, --ridge or --batch-size, or put lists in the file, to sweep every combination.
    A sweep that was stopped takes up where it left off.
    """
    grid = {name: list(v) for name in _GRID if (v := options.pop(name))}
    when = {name: value for name in ("times", "steps", "epochs") if (value := options.pop(name))}
    if len(when) > 1:
        raise click.UsageError("Give only one of --horizon, --steps and --epochs.")
    is_experiment = source.lower().endswith(".toml")
    given = {name: v for name, v in options.items() if context.get_parameter_source(name) != ParameterSource.DEFAULT}
    for option in context.command.params:
        if is_experiment and option.name in given and option.name not in (*_FOR_EXPERIMENTS_TOO, *_OPTIMIZER):
            raise click.UsageError(f"{option.opts[0]} is for tables, and {source} is an experiment file.")
    if not is_experiment and "radius" not in grid:
        raise click.UsageError("Say how far an attacker may move a row, as with --radius 0.3.")

    from ._studies import run_study

    if is_experiment:
        from saddlecast._forecasting.studies.experiment_file import study_of_experiment

        study = study_of_experiment(Path(source), grid=grid, when=when, **given)
    else:
        from saddlecast._forecasting.studies.table_study import study_of_table
        from saddlecast._io.tables.preparation import open_table
        from saddlecast.optimizers import named_optimizer

        settings = {name: options.pop(name) for name in (*_FOR_EXPERIMENTS_TOO, "holdout", "intercept", "positive")}
        settings["optimizer"] = named_optimizer(*map(options.pop, _OPTIMIZER))
        study = study_of_table(open_table(source, **options), grid=grid, when=when, **settings)
    inputs = (Path(source), *context.meta.get(_SCHEDULE_FILES, ()))
    run_study(dataclasses.replace(study, method=method, time_limit=time_limit, inputs=inputs), out, scheduler)
