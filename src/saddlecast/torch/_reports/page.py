"""The report on a robust network: what is proved and what attacks leave, by radius and by class, and its training."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from saddlecast._io.page import Block, Page, Picture, Section, TextTable
from saddlecast._io.run_folder import writing_together
from saddlecast._io.storage import PathLike, write_document
from saddlecast._io.style import panels
from saddlecast.torch._attacks.accuracy import Evaluation
from saddlecast.torch._plots import attacked_images, draw_accuracies
from saddlecast.torch._threat import radius_text
from saddlecast.torch._training.record import Training
from saddlecast.torch._training.validation import score_name
from saddlecast.torch._verification.certificate import ROUNDING_NOTE

from .findings import Bracket, Findings

REPORT_FILES = ("report.html", "evaluation.json")
_DATASETS = {"mnist": "MNIST", "fashion-mnist": "Fashion-MNIST", "cifar10": "CIFAR-10"}
_TITLES = {
    "clean": "Clean",
    "fgsm": "FGSM",
    "pgd": "PGD",
    "targeted": "Targeted",
    "apgd": "APGD",
    "autoattack": "AutoAttack",
}
_LISTED_CLASSES = 100  # Heuristic: keeps the page readable.


@dataclasses.dataclass(frozen=True)
class NetworkReport:
    """What was found about a network, with the name of its data set and its runs. The first run is its own."""

    findings: Findings
    dataset: str | None = None
    runs: Mapping[str, Training] = dataclasses.field(default_factory=dict)

    @property
    def summary(self) -> str:
        """The findings for a terminal."""
        return summary(self.findings)

    def save(self, folder: PathLike) -> None:
        """Write `report.html` and `evaluation.json`, both or neither."""
        with writing_together(folder) as scratch:
            write_report(scratch, dataset=self.dataset, findings=self.findings, runs=self.runs)


def summary(findings: Findings) -> str:
    """The table over radii, the attacks, the worst class and the verdict, for a terminal."""
    main, table = findings.main.attacked, _by_radius(findings)
    lines = ["".join(f"{cell:>9}" for cell in row) for row in (table.header, *table.rows)]
    attacks = ", ".join(f"{name} {share}" for name, share in _by_attack(findings.main).rows)
    lines += _masking_note(findings)
    return "\n".join(
        [*lines, f"At radius {radius_text(main.radius)}: {attacks}.", _worst_class(main), _verdict(findings)]
    )


def write_report(folder: Path, *, dataset: str | None, findings: Findings, runs: Mapping[str, Training]) -> None:
    """Write `report.html` and `evaluation.json`. The first of `runs` is the network's own."""
    main, classes = findings.main.attacked, _class_figures(findings)
    figure, (ax,) = panels()
    draw_accuracies(ax, *_curves(findings), f"Radius ({main.norm})")
    curves = Picture(figure, "The same figures as curves.")
    caveat = "The worst case counts an image only if it withstands every attack. A stronger attack can only lower it."
    sections = [
        Section(f"Test accuracy at radius {radius_text(main.radius)}", [_by_attack(findings.main), caveat]),
        *_gallery(findings),
        Section("Test accuracy by class", [_worst_class(main), *_by_class(classes)]),
        Section("Test accuracy over radii", [_by_radius(findings), *_masking_note(findings), curves]),
        *_training_sections(runs),
    ]
    warnings = _attack_warnings(findings) + findings.warnings
    warnings += [run.message for run in list(runs.values())[:1] if not run.success]
    title = f"A network for {_DATASETS[dataset]} under attack" if dataset in _DATASETS else "A network under attack"
    sound = not warnings and main.robust_accuracy > 1 / max(2, len(classes))
    Page(title, _verdict(findings), sound, warnings, sections).write(folder / "report.html")
    content = {
        "dataset": dataset,
        "images": len(main.robust),
        "norm": main.norm,
        **_figures(findings.main),
        "warnings": [*main.warnings, *findings.warnings],
        "robust_accuracy": main.robust_accuracy,
        "confidence_interval": main.confidence_interval,
        "why_unproved": findings.why_unproved,
        "by_class": classes,
        "by_radius": [_figures(row) for row in findings.by_radius],
    }
    write_document(folder / "evaluation.json", "evaluation", 1, content)


def _verdict(findings: Findings) -> str:
    attacked, proved = findings.main
    at_most = f"at most {attacked.robust_accuracy:.1%}, which the attacks leave"
    if proved is None:
        bracket = f"is {at_most}. Nothing is proved, since this model cannot be bounded. {findings.why_unproved}"
    else:
        bracket = f"is at least {proved.certified_accuracy:.1%}, which is proved, and {at_most}."
        if proved.limited_by_rounding:
            bracket += f" {ROUNDING_NOTE}"
        elif proved.certified_accuracy < attacked.robust_accuracy / 2:
            bracket += " Interval bounds prove little of a network that was not trained on them."
    return f"{attacked.message} On these images the true robust accuracy {bracket}"


def _attack_warnings(findings: Findings) -> list[str]:
    """Each warning once, with its radius if that is not the main one."""
    main = findings.main.attacked
    others = {text: row.radius for row, _ in findings.by_radius for text in row.warnings if text not in main.warnings}
    worded = {text: text for text in main.warnings}
    worded |= {text: f"At radius {radius_text(radius)}: {text}" for text, radius in others.items()}
    moot = findings.masking if findings.main.is_tight else []
    return [words for text, words in worded.items() if text not in moot]


def _masking_note(findings: Findings) -> list[str]:
    if not (findings.masking and findings.main.is_tight):
        return []
    return ["This network's gradients mislead attacks. Where their figures are far above the proof, go by the proof."]


def _worst_class(evaluation: Evaluation) -> str:
    images, clean, robust = evaluation.by_class[evaluation.worst_class]
    return f"The worst class is {evaluation.worst_class!r}: {clean:.1%} clean and {robust:.1%} robust, of {images:,}."


def _by_attack(row: Bracket) -> TextTable:
    shares = {_TITLES[name]: share for name, share in row.attacked.accuracies.items()}
    shares["Worst case"] = row.attacked.robust_accuracy
    shares |= {"Proved": row.proved.certified_accuracy} if row.proved else {}
    return TextTable([(name, f"{share:.1%}") for name, share in shares.items()], figures=True)


def _curves(findings: Findings) -> tuple[list[float], dict[str, list[float]]]:
    """Each row's largest radius, and the accuracies that every row has."""
    attacked, proved = zip(*findings.by_radius, strict=True)
    names = [name for name in ("clean", "fgsm", "pgd") if name in findings.main.attacked.accuracies]
    curves = {_TITLES[name]: [row.accuracies[name] for row in attacked] for name in names}
    curves |= {"Proved": [row.certified_accuracy for row in proved]} if all(proved) else {}
    return [float(np.max(row.radius)) for row in attacked], curves


def _by_radius(findings: Findings) -> TextTable:
    radii, curves = _curves(findings)
    rows = zip(radii, *curves.values(), strict=True)
    cells = [[f"{radius:.4g}", *(f"{share:.1%}" for share in shares)] for radius, *shares in rows]
    return TextTable(cells, header=["Radius", *curves], figures=True)


def _class_figures(findings: Findings) -> list[dict[str, Any]]:
    attacked, proved = findings.main
    rows = [{"class": name, **figures._asdict()} for name, figures in attacked.by_class.items()]
    if proved and findings.is_ordered:
        for row, label in zip(rows, np.unique(attacked.labels), strict=True):
            row["certified_accuracy"] = float(proved.certified[attacked.labels == label].mean())
    return rows


def _by_class(classes: list[dict[str, Any]]) -> list[Block]:
    worst = sorted(classes, key=lambda row: row["robust_accuracy"])[:_LISTED_CLASSES]
    cells = [
        [name, f"{size:,}", *(f"{share:.1%}" for share in shares)] for name, size, *shares in map(dict.values, worst)
    ]
    header = ["Class", "Images", "Clean", "Attacked", "Proved"][: len(cells[0])]
    left_out = [f"These are the worst {len(worst)}. evaluation.json has them all."] * (len(classes) > len(worst))
    return [TextTable(cells, header, figures=True), *left_out]


def _gallery(findings: Findings) -> list[Section]:
    main = findings.main.attacked
    if not main.examples or main.examples[0].image.ndim != 3:
        return []
    images, attacked, labels, predictions = zip(*main.examples, strict=True)
    pairs = np.array([[image.numpy() for image in row] for row in (images, attacked)])
    low, high = (pairs.min(), pairs.max()) if findings.threat.bounds is None else findings.threat.limits
    names = [[main.class_names[each] if main.class_names else each for each in row] for row in (labels, predictions)]
    figure = attacked_images(((pairs - low) / (high - low)).clip(0, 1), names)
    caption = "Each image under the network's answer. The change is magnified."
    return [Section("Attacks that succeeded", [Picture(figure, caption)])]


def _figures(row: Bracket) -> dict[str, Any]:
    figures = {name: getattr(row.attacked, name) for name in ("radius", "accuracies", "warnings")}
    return figures | {"certified_accuracy": row.proved and row.proved.certified_accuracy}


def _training_sections(runs: Mapping[str, Training]) -> list[Section]:
    if not runs:
        return []
    own = next(iter(runs.values()))
    figure, (ax,) = panels()
    for name, run in runs.items():
        run.plot(ax, label=name)
    caption = "The training loss."
    if own.recipe.ramp:
        caption += f" The radius grows for the first {own.recipe.ramp:.0%} of the run, when the loss may rise with it."
    blocks: list[Block] = [own.message, Picture(figure, caption)]
    if own.validations:
        figure, (ax,) = panels()
        steps, clean, attacked = zip(*own.validations, strict=True)
        curves = {"Clean": clean, "PGD-20": attacked}
        if own.scores:
            name = score_name(own.recipe)
            curves[name[0].upper() + name[1:]] = own.scores
        draw_accuracies(ax, steps, curves, "Iteration")
        blocks.append(Picture(figure, "Accuracy on the images held out of the training set."))
    settings = [dataclasses.asdict(run.recipe) | {"seed": run.seed} for run in runs.values()]
    rows = [[name, *(_setting(name, run[name]) for run in settings)] for name in settings[0]]
    return [Section("Training", blocks), Section("Settings", [TextTable(rows, header=["Setting", *runs])])]


def _setting(name: str, value: object) -> str:
    if value is None:
        return {"targets": "all", "step_size": "shrinking"}.get(name, "none")
    return f"{value:g}" if isinstance(value, float) else str(value)
