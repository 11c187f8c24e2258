"""The report on a robust network: what is proved and what attacks leave, by radius and by class, and its training."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from saddlecast._io.page import Block, Page, Picture, Section, TextTable
from saddlecast._io.run_folder import writing_together
from saddlecast._io.storage import PathLike, write_document
from saddlecast._io.style import panels
from saddlecast.torch._attacks.accuracy import ClassAccuracy, Evaluation
from saddlecast.torch._plots import attacked_images, draw_accuracies
from saddlecast.torch._threat import radius_text
from saddlecast.torch._training.record import Training
from saddlecast.torch._training.validation import score_name

from .findings import Bracket, NetworkFindings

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
_VERSION = 2
_WORST_CASE = "The worst case counts an image only if it withstands every attack. A stronger attack can only lower it."
_VERDICTS = (
    "No attack can break an image that is proved, when the network runs on a CPU without NNPACK's convolutions. A "
    "broken one is misclassified somewhere within the radius."
)


@dataclasses.dataclass(frozen=True)
class NetworkReport:
    """What was found about a network, with the name of its data set and its runs. The first run is its own."""

    findings: NetworkFindings
    dataset: str | None = None
    runs: Mapping[str, Training] = dataclasses.field(default_factory=dict)

    @property
    def summary(self) -> str:
        """The table over radii, the attacks, the worst class and the verdict, for a terminal."""
        findings = self.findings
        main = findings.main.attacked
        attacks = ", ".join(f"{name} {share}" for name, share in _by_attack(main).rows)
        lines = [_by_radius(findings).text, *_masking_note(findings)]
        lines += [f"At radius {radius_text(main.radius)}: {attacks}.", _worst_class(main), _verdict(findings)]
        return "\n".join(lines)

    def save(self, folder: PathLike) -> None:
        """Write `report.html` and `evaluation.json`, both or neither."""
        page_name, document_name = REPORT_FILES
        with writing_together(folder) as scratch:
            self._page().write(scratch / page_name)
            write_document(scratch / document_name, "evaluation", _VERSION, self._document())

    def _page(self) -> Page:
        findings = self.findings
        main = findings.main.attacked
        classes = _class_figures(findings.main)
        at_radius: list[Block] = [_by_attack(main), _WORST_CASE]
        if findings.main.proved is not None:
            at_radius += [_by_verdict(findings.main), _VERDICTS]
        sections = [
            Section(f"Test accuracy at radius {radius_text(main.radius)}", at_radius),
            *_gallery(main),
            Section("Test accuracy by class", [_worst_class(main), *_by_class(classes)]),
            *_radius_sections(findings),
            *_training_sections(self.runs),
        ]
        warnings = _attack_warnings(findings) + findings.warnings
        own_run = next(iter(self.runs.values()), None)
        if own_run and not own_run.success:
            warnings.append(own_run.message)
        purpose = f" for {_DATASETS[self.dataset]}" if self.dataset in _DATASETS else ""
        is_above_chance = main.robust_accuracy > 1 / max(2, len(classes))
        sound = is_above_chance and not warnings
        return Page(f"A network{purpose} under attack", _verdict(findings), sound, warnings, sections)

    def _document(self) -> dict[str, object]:
        findings = self.findings
        main = findings.main.attacked
        return {
            "dataset": self.dataset,
            "images": len(main.robust),
            "norm": main.norm,
            **_figures(findings.main),
            "warnings": [*main.warnings, *findings.warnings],
            "robust_accuracy": main.robust_accuracy,
            "confidence_interval": main.confidence_interval,
            "why_unproved": findings.why_unproved,
            "by_class": [row.as_document() for row in _class_figures(findings.main)],
            "by_radius": [_figures(row) for row in findings.by_radius],
        }


@dataclasses.dataclass(frozen=True)
class _ClassFigures:
    name: str | int
    attacked: ClassAccuracy
    proved: float | None

    def as_document(self) -> dict[str, object]:
        proof = {} if self.proved is None else {"certified_accuracy": self.proved}
        return {"class": self.name, **self.attacked._asdict(), **proof}

    def as_cells(self) -> list[object]:
        shares = [self.attacked.clean_accuracy, self.attacked.robust_accuracy, self.proved]
        return [self.name, f"{self.attacked.images:,}", *(f"{share:.1%}" for share in shares if share is not None)]


def _verdict(findings: NetworkFindings) -> str:
    main = findings.main
    opening = f"{main.attacked.message} On these images the true robust accuracy is"
    breakers = "the attacks and branching" if main.unbroken < main.attacked.robust_accuracy else "the attacks"
    at_most = f"at most {main.unbroken:.1%}, which {breakers} leave."
    if main.proofs is not None:
        return f"{opening} at least {main.proved:.1%}, which is proved, and {at_most} {main.proofs.note}".rstrip()
    if findings.why_unproved:
        return f"{opening} {at_most} Nothing is proved, since this model cannot be bounded. {findings.why_unproved}"
    return f"{opening} {at_most}"


def _attack_warnings(findings: NetworkFindings) -> list[str]:
    """Each warning once, with its radius if that is not the main one."""
    main = findings.main.attacked
    worded = {text: text for text in main.warnings}
    for row in findings.by_radius:
        for text in row.attacked.warnings:
            worded.setdefault(text, f"At radius {radius_text(row.attacked.radius)}: {text}")
    moot = findings.masking if findings.main.is_tight else []
    return [words for text, words in worded.items() if text not in moot]


def _masking_note(findings: NetworkFindings) -> list[str]:
    if not (findings.masking and findings.main.is_tight):
        return []
    return ["This network's gradients mislead attacks. Where their figures are far above the proof, go by the proof."]


def _worst_class(evaluation: Evaluation) -> str:
    images, clean, robust = evaluation.by_class[evaluation.worst_class]
    return f"The worst class is {evaluation.worst_class!r}: {clean:.1%} clean and {robust:.1%} robust, of {images:,}."


def _by_attack(evaluation: Evaluation) -> TextTable:
    shares = {_TITLES[name]: share for name, share in evaluation.accuracies.items()}
    return _percentages(shares | {"Worst case": evaluation.robust_accuracy})


def _by_verdict(row: Bracket) -> TextTable:
    return _percentages({"Proved": row.proved or 0, "Broken": 1 - row.unbroken, "Unknown": row.unknown})


def _percentages(shares: Mapping[str, float]) -> TextTable:
    return TextTable([(name, f"{share:.1%}") for name, share in shares.items()], figures=True)


def _curves(findings: NetworkFindings) -> tuple[list[float], dict[str, list[float]]]:
    """Each row's largest radius, and the accuracies that every row has."""
    rows = findings.by_radius
    names = [name for name in ("clean", "fgsm", "pgd") if name in findings.main.attacked.accuracies]
    curves = {_TITLES[name]: [row.attacked.accuracies[name] for row in rows] for name in names}
    proved = [row.proved for row in rows if row.proved is not None]
    if len(proved) == len(rows):
        curves["Proved"] = proved
    return [float(np.max(row.attacked.radius)) for row in rows], curves


def _by_radius(findings: NetworkFindings) -> TextTable:
    radii, curves = _curves(findings)
    rows = zip(radii, *curves.values(), strict=True)
    cells = [[f"{radius:.4g}", *(f"{share:.1%}" for share in shares)] for radius, *shares in rows]
    return TextTable(cells, header=["Radius", *curves], figures=True)


def _radius_sections(findings: NetworkFindings) -> list[Section]:
    if len(findings.by_radius) == 1:
        return [Section("", _masking_note(findings))] if _masking_note(findings) else []
    figure, (ax,) = panels()
    draw_accuracies(ax, *_curves(findings), f"Radius ({findings.main.attacked.norm})")
    curves = Picture(figure, "The same figures as curves.")
    return [Section("Test accuracy over radii", [_by_radius(findings), *_masking_note(findings), curves])]


def _class_figures(row: Bracket) -> list[_ClassFigures]:
    labels = row.attacked.labels
    classes = []
    for (name, accuracy), label in zip(row.attacked.by_class.items(), np.unique(labels), strict=True):
        proved = float(row.proofs.certified[labels == label].mean()) if row.proofs and row.is_ordered else None
        classes.append(_ClassFigures(name, accuracy, proved))
    return classes


def _by_class(classes: list[_ClassFigures]) -> list[Block]:
    worst = sorted(classes, key=lambda row: row.attacked.robust_accuracy)[:_LISTED_CLASSES]
    cells = [row.as_cells() for row in worst]
    header = ["Class", "Images", "Clean", "Attacked", "Proved"][: len(cells[0])]
    blocks: list[Block] = [TextTable(cells, header, figures=True)]
    if len(classes) > len(worst):
        blocks.append(f"These are the worst {len(worst)}. evaluation.json has them all.")
    return blocks


def _gallery(evaluation: Evaluation) -> list[Section]:
    examples = evaluation.examples
    if not examples or examples[0].image.ndim != 3:
        return []
    pairs = np.array([[each.image.numpy() for each in examples], [each.attacked.numpy() for each in examples]])
    low, high = (pairs.min(), pairs.max()) if evaluation.bounds is None else evaluation.bounds
    darkest, brightest = np.min(low), np.max(high)
    answers = [
        [evaluation.class_name(each.label) for each in examples],
        [evaluation.class_name(each.prediction) for each in examples],
    ]
    figure = attacked_images(((pairs - darkest) / (brightest - darkest)).clip(0, 1), answers)
    caption = "Each image under the network's answer. The change is magnified."
    return [Section("Attacks that succeeded", [Picture(figure, caption)])]


def _figures(row: Bracket) -> dict[str, object]:
    return {
        "radius": row.attacked.radius,
        "accuracies": row.attacked.accuracies,
        "warnings": row.attacked.warnings,
        "certified_accuracy": row.proved,
        "broken_share": 1 - row.unbroken,
        "unknown_share": row.unknown,
    }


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
