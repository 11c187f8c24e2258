"""A sweep's table at its last time, cut into slices in which only two settings vary."""

from typing import NamedTuple

import pandas as pd

from saddlecast._core.checks import choice

from .grid import SETTINGS, settings_of

# The order in which settings are chosen for the bottom of a picture.
_FOR_X = (
    "radius",
    "training_radius",
    "clean_share",
    "ridge",
    "noise_std",
    "batch_size",
    "optimizer",
    "shuffle",
    "problem",
)
_MAYBE_NAMES = ("learning_rate", "training_radius")  # These may mix numbers with the names of rules and schedules.


class Plane(NamedTuple):
    """The two settings that a picture shows."""

    x: str
    y: str

    @classmethod
    def of(cls, final: pd.DataFrame, x: str | None = None, y: str | None = None) -> "Plane":
        """Those that are not given are chosen among the settings that vary."""
        for name, setting in (("x", x), ("y", y)):
            if setting is not None:
                choice(f"setting for {name}:", setting, settings_of(final))
        if x is not None and x == y:
            raise ValueError(f"x and y are both {x!r}. Give two settings.")

        def first_that_varies(settings: tuple[str, ...], other: str | None) -> str:
            possible = [setting for setting in settings if setting in final and setting != other]
            return next((setting for setting in possible if final[setting].nunique() > 1), possible[0])

        x = x or first_that_varies(_FOR_X, y)
        return cls(x, y or first_that_varies(("learning_rate", *_FOR_X), x))

    def other_settings(self, final: pd.DataFrame) -> list[str]:
        """Those of which a slice has one value. The dimension goes with the problem."""
        shown = {*self, "problem"} if "dimension" in self else set(self)
        return [name for name in settings_of(final) if name not in shown and name != "dimension"]


def final_rows(table: pd.DataFrame, source: str = "forecast") -> pd.DataFrame:
    """Each point's rows at its last time."""
    if not isinstance(table, pd.DataFrame) or not {*SETTINGS, "source", "time", "status"} <= set(table):
        raise TypeError("table must be the DataFrame that sweep returned, or some of its rows.")
    rows = table[table["source"] == source].infer_objects()
    mixed = [name for name in _MAYBE_NAMES if name in rows and not pd.api.types.is_numeric_dtype(rows[name])]
    rows = rows.astype(dict.fromkeys(mixed, str))
    return rows[rows["time"] == rows.groupby(settings_of(rows), sort=False)["time"].transform("max")]


def one_slice(table: pd.DataFrame, x: str | None, y: str | None) -> tuple[pd.DataFrame, Plane]:
    """The final forecasts of a table that must vary in two settings at most."""
    final = final_rows(table)
    if final.empty:
        raise ValueError("table has no rows of a forecast.")
    plane = Plane.of(final, x, y)
    for name in plane.other_settings(final):
        if final[name].nunique() > 1:
            example = f"table[table.{name} == {final[name].tolist()[0]!r}]"
            raise ValueError(
                f"table has {final[name].nunique()} values of {name}, and a picture shows one. Pass {example}."
            )
    if final.duplicated(list(plane)).any():
        raise ValueError(f"table has several points with one {plane.x} and one {plane.y}. Pass fewer of its rows.")
    return final, plane


def best_points(final: pd.DataFrame, plane: Plane) -> pd.DataFrame:
    """For each x, the y that leaves the least objective. A point in doubt wins only where all are."""
    figure = "adversarial_risk" if plane.y == "ridge" else "objective"  # Two ridges' objectives do not compare.
    finished = final[final["status"].isin(["ok", "converged"])]
    ranked = finished.assign(doubted=finished["warning"].fillna("") != "").sort_values(["doubted", figure])
    return ranked.drop_duplicates(plane.x).sort_values(plane.x)
