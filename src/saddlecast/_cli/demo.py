"""`saddlecast demo`: the main job, on a real data set."""

from pathlib import Path

import click

from ._options import out_option


@click.command("demo")
@out_option("demo", "report.html, curves.csv and summary.json")
def command(out: Path) -> None:
    """See a forecast meet 200 real runs, on real data.

    It trains a robust classifier on the Wisconsin breast-cancer data that ships with scikit-learn, and judges it on
    the fifth of the rows that it holds out.
    """
    from sklearn.datasets import load_breast_cancer

    from saddlecast._forecasting.studies.table_study import study_of_table
    from saddlecast._io.tables.preparation import open_table

    from ._studies import run_study

    data = load_breast_cancer(as_frame=True)
    rows = data.data.assign(diagnosis=data.target_names[data.target])
    table = open_table(rows, target="diagnosis", name="the Wisconsin breast-cancer data")
    run_study(study_of_table(table, grid={"radius": [0.3], "learning_rate": [0.3]}, when={}, runs=200), out)
