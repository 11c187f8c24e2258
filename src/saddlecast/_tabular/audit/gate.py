"""`--fail-under`: the least figures at which a model may be released."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

from saddlecast._core.checks import choice
from saddlecast._core.phrases import listing

from .figures import LOWER_IS_BETTER, TITLES
from .result import Audit

_FIGURES = [name for name in TITLES if name not in LOWER_IS_BETTER]


class Judgement(NamedTuple):
    passed: bool
    sentence: str


@dataclass(frozen=True)
class Gate:
    """A figure, such as `robust_auc`, and the least that it may be."""

    name: str
    least: float

    @classmethod
    def parse(cls, text: str) -> Self:
        """From "NAME=VALUE"."""
        name, _, value = (part.strip() for part in text.partition("="))
        choice("--fail-under figure", name, [f"{prefix}{figure}" for prefix in ("robust_", "") for figure in _FIGURES])
        try:
            least = float(value)
        except ValueError:
            least = math.nan
        if not -math.inf < least <= 1:
            raise ValueError(f"--fail-under needs a number up to 1, as in {name}=0.8, not {text!r}.")
        return cls(name, least)

    def judge(self, audit: Audit) -> Judgement:
        """Whether the audit's figure is high enough, and how sure that is."""
        figure = self.name.removeprefix("robust_")
        if audit.on_training_rows:
            raise ValueError("--fail-under cannot pass a model on the rows that it was trained on. Audit new rows.")
        if figure not in audit.figures.index:
            usable = [name for name in audit.figures.index if name in _FIGURES]
            raise ValueError(f"--fail-under names {self.name}, but this model's figures are {listing(usable)}.")
        is_robust = figure != self.name
        value, bound = audit.figures.loc[figure, ["robust" if is_robust else "clean", "bound"]]
        if math.isnan(value):
            return Judgement(False, f"Failed: {self.name} cannot be measured on these rows.")
        if value < self.least:
            return Judgement(False, f"Failed: {self.name} is {value:.4f}, below {self.least:g}.")
        sentence = f"Passed: {self.name} is {value:.4f}, at least {self.least:g}."
        if is_robust and math.isnan(bound):
            sentence += " Only a search supports this figure, and a stronger attack may lower it."
        elif is_robust and bound < self.least:
            sentence += f" Only a search supports this figure: what is proved is {bound:.4f}."
        return Judgement(True, f"{sentence} {audit._seen.warning}".strip())
