"""The page that `SampleSizeCurve.save` writes."""

import numpy as np

from saddlecast._io.page import Page, Picture, Section, TextTable
from saddlecast._io.style import panels

from .curve import Regime, SampleSizeCurve


def report(curve: SampleSizeCurve) -> Page:
    quantities = ["adversarial_risk", "risk" if curve.robust_accuracy is None else "robust_accuracy"]
    pictures = []
    for quantity in quantities:
        figure, (ax,) = panels()
        curve.plot(ax, quantity=quantity)
        band = "" if curve.standard_error is None else " The band is two standard errors."
        pictures.append(Picture(figure, f"The mean {quantity.replace('_', ' ')} of the exact fit.{band}"))
    names = [f"{prefix}{quantity}" for quantity in quantities for prefix in ("", "training_")]
    frame = curve.to_frame()
    lines = [
        (f"{rows:,}", *(f"{value:.4g}" for value in values), method)
        for rows, values, method in zip(curve.rows, frame[names].to_numpy(), curve.method, strict=True)
    ]
    table = TextTable(lines, ("rows", *(name.replace("_", " ") for name in names), "method"), figures=True)
    ordinary = bool(np.all(curve.regime == Regime.FITTED))
    warnings = [] if ordinary else [curve.message]
    return Page(
        "Risk against the number of rows", _verdict(curve), ordinary, warnings, [Section("", [*pictures, table])]
    )


def _verdict(curve: SampleSizeCurve) -> str:
    risks = {rows: risk for rows, risk in zip(curve.rows, curve.adversarial_risk, strict=True) if np.isfinite(risk)}
    if not risks:
        return "There is no best fit at any of these sizes."
    ends = [f"{risks[rows]:.4g} after a fit to {rows:,} rows" for rows in sorted({min(risks), max(risks)})]
    return f"The adversarial risk on new rows is {', and '.join(ends)}."
