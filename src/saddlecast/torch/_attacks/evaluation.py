"""Accuracy under each attack, and under the worst of them for each image."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Generator, Tensor, nn

from saddlecast._core.checks import choice, count
from saddlecast._core.phrases import listing
from saddlecast._core.progress import progress_bar
from saddlecast.torch._data.samples import Data, class_names_of, count_images, in_batches, is_pair
from saddlecast.torch._model import Classifier, is_correct
from saddlecast.torch._threat import Bounds, Radius, ThreatModel

from . import diagnostics as _diagnostics
from .accuracy import Evaluation, Example, add_examples
from .ascent import Attacker, CleanBatch, attacking, step_sizes, top_wrong_classes
from .autoattack import SUITES, autoattack, require_autoattack

ATTACKS = ("fgsm", "pgd", "targeted", *SUITES)


def evaluate(
    model: nn.Module,
    data: Data,
    *,
    radius: Radius,
    norm: str,
    bounds: Bounds = (0, 1),
    attacks: Sequence[str] = ("fgsm", "pgd", "targeted"),
    steps: int = 40,
    restarts: int = 1,
    targets: int | None = 9,
    seed: int | None = 0,
    batch_size: int = 128,
    progress: bool = True,
    class_names: Sequence[str] | None = None,
) -> Evaluation:
    """Attack a model in several ways, and count an image as robust only if it withstands them all.

    The arguments that are not listed here are those of `pgd`.

    Args:
        data: `(images, labels)`, a data set or a DataLoader.
        attacks: Any of `"fgsm"`, `"pgd"` and `"targeted"`. With the `pyautoattack` package, also `"apgd"` (AutoAttack's
            two gradient attacks) and `"autoattack"` (all four).
        targets: How many of the likeliest wrong classes to attack towards, or `None` for all.
        progress: Whether to show a bar on a terminal.
        class_names: A name for each of the model's classes. By default the data set's `classes`, or else the model's
            `config.id2label`, if there is one for each.
    """
    threat = ThreatModel(radius, norm, bounds)
    names = _checked_attacks(attacks, threat)
    count("batch_size", batch_size)
    plan = _Plan(
        names=names,
        sizes=step_sizes(threat, steps, None),
        restarts=count("restarts", restarts),
        targets=None if targets is None else count("targets", targets),
        seed=int(torch.randint(2**31, ())) if seed is None else count("seed", seed, low=0),
    )
    progress_display = progress_bar(count_images(data), "Attacking", unit="image", show=progress)
    with attacking(model, threat) as attacker, progress_display as bar:
        if is_pair(data):  # All in memory, so a bad pixel at the end need not wait for the attacks.
            for images, _ in in_batches(data, 4096):
                threat.checked(images)
        tally = _Tally(attacker, plan)
        for images, labels in in_batches(data, batch_size):
            for batch in attacker.batches(images, labels, batch_size):
                if not tally.labels:
                    known_names = _checked_names(class_names, data, attacker.classifier, batch.logits.shape[1])
                    if threat.radius:
                        _diagnostics.check_gradients(attacker, *batch)
                tally.add(batch)
                bar.update(len(batch.labels))
    correct = {name: torch.cat(parts) for name, parts in tally.correct.items()}
    true_labels = torch.cat(tally.labels)
    _diagnostics.compare_attacks(attacker.classifier, correct)
    _diagnostics.check_above_chance(attacker.classifier, torch.cat(tally.predictions), true_labels)
    return Evaluation(
        radius=threat.radii,
        norm=norm,
        bounds=threat.bounds,
        accuracies={name: correct[name].double().mean().item() for name in ("clean", *names)},
        robust=torch.stack(list(correct.values())).all(0).numpy(),
        warnings=tuple(attacker.classifier.warnings),
        labels=true_labels.numpy(),
        correct=correct["clean"].numpy(),
        class_names=known_names,
        examples=tuple(sorted(tally.examples, key=lambda example: example.label)),
    )


@dataclass(frozen=True)
class _Plan:
    """The attacks to run, and their settings."""

    names: list[str]
    sizes: list[float]
    restarts: int
    targets: int | None
    seed: int


class _Tally:
    """Attacks batch after batch, and notes for each attack which images are still `correct`."""

    def __init__(self, attacker: Attacker, plan: _Plan) -> None:
        self._attacker = attacker
        self._plan = plan
        self._generators: dict[str, Generator | None] = {}
        self.correct: dict[str, list[Tensor]] = defaultdict(list)
        self.labels: list[Tensor] = []
        self.predictions: list[Tensor] = []
        self.examples: list[Example] = []

    def add(self, whole: CleanBatch) -> None:
        clean = is_correct(whole.logits, whole.labels)
        self.correct["clean"].append(clean.cpu())
        self.labels.append(whole.labels.cpu())
        self.predictions.append(whole.logits.argmax(1).cpu())
        batch = CleanBatch(*(column[clean] for column in whole))
        unbroken = torch.ones_like(batch.labels, dtype=torch.bool)
        for name in (*self._plan.names, "noise"):
            robust = clean.clone()
            if self._attacker.threat.radius and len(batch.labels):
                attacked = self._attack(name, batch)
                logits = self._attacker.classifier.logits(attacked)
                withstood = is_correct(logits, batch.labels)
                robust[clean] = withstood
                new = unbroken & ~withstood
                unbroken &= withstood
                add_examples(self.examples, batch.images[new], attacked[new], batch.labels[new], logits[new].argmax(1))
            self.correct[name].append(robust.cpu())

    def _attack(self, name: str, batch: CleanBatch) -> Tensor:
        attacker, plan = self._attacker, self._plan
        if name not in self._generators:  # One each, so that no figure depends on the other attacks.
            self._generators[name] = attacker.generator(plan.seed + (*ATTACKS, "noise").index(name), batch.images)
        generator = self._generators[name]
        if name == "noise":
            return _diagnostics.noise_attack(attacker, batch.images, batch.labels, generator)
        if name == "fgsm":
            return attacker.ascend(batch.images, batch.labels, [attacker.threat.radius])
        if name in SUITES:
            return autoattack(attacker, batch.images, batch.labels, suite=name, seed=plan.seed)
        targets: list[Tensor | None] = [None]
        if name == "targeted":
            targets = list(top_wrong_classes(batch.logits, batch.labels, plan.targets).T)
        return attacker.with_restarts(batch, plan.sizes, targets * plan.restarts, generator)


def _checked_attacks(attacks: Sequence[str], threat: ThreatModel) -> list[str]:
    distinct = dict.fromkeys([attacks] if isinstance(attacks, str) else attacks)
    names = [choice("attack", name, ATTACKS) for name in distinct]
    if not names:
        raise ValueError(f"attacks is empty. Choose from {', '.join(ATTACKS)}.")
    if SUITES.keys() & names:
        require_autoattack(threat)
    return names


def _checked_names(
    given: Sequence[str] | None, data: Data, classifier: Classifier, classes: int
) -> tuple[str, ...] | None:
    """One distinct name for each class, if any are known. ImageNet's labels, for one, hold a name twice."""
    if given is not None and (isinstance(given, str) or len(given) != classes):
        raise ValueError(f"class_names must hold a name for each of the model's {classes} classes, not {given!r:.80}.")
    of_data, of_model = class_names_of(data), class_names_of(classifier.model)
    if of_data and of_model and set(of_data) <= set(of_model) and of_data != of_model[: len(of_data)]:
        classifier.warn_once(
            f"The data's classes are {listing(of_data)}, but the model's are {listing(of_model)}, so the labels do "
            "not match. Give ImageFolder the model's as `classes`."
        )
    for source in (given, of_data, of_model):
        if source is not None and len(source) == classes:
            counts = Counter(map(str, source))
            return tuple(
                f"{name} ({label})" if counts[str(name)] > 1 else str(name) for label, name in enumerate(source)
            )
    return None
