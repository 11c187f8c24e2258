"""Accuracy under each attack, and under the worst of them for each image."""

from collections import Counter, defaultdict
from collections.abc import Sequence, Sized
from functools import cache

import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from saddlecast._core.checks import choice, count
from saddlecast._core.phrases import listing
from saddlecast._core.progress import progress_bar
from saddlecast.torch._data.samples import Data, class_names_of, in_batches, is_pair
from saddlecast.torch._model import Classifier, is_correct
from saddlecast.torch._threat import Bounds, Radius, ThreatModel

from . import diagnostics as _diagnostics
from .accuracy import Evaluation, Example, add_examples
from .ascent import CleanBatch, attacking, step_sizes, top_wrong_classes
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
    names = [
        choice("attack", name, ATTACKS) for name in dict.fromkeys([attacks] if isinstance(attacks, str) else attacks)
    ]
    if not names:
        raise ValueError(f"attacks is empty. Choose from {', '.join(ATTACKS)}.")
    if SUITES.keys() & names:
        require_autoattack(threat)
    count("batch_size", batch_size)
    count("restarts", restarts)
    sizes = step_sizes(threat, steps, None)
    targets = None if targets is None else count("targets", targets)
    first_seed = int(torch.randint(2**31, ())) if seed is None else count("seed", seed, low=0)

    @cache
    def generator(name: str) -> torch.Generator | None:  # One each, so that no figure depends on the other attacks.
        return attacker.generator(first_seed + (*ATTACKS, "noise").index(name), images)

    def attack(name: str, batch: CleanBatch) -> Tensor:
        images, labels, logits = batch
        if name == "noise":
            return _diagnostics.noise_attack(attacker, images, labels, generator(name))
        if name == "fgsm":
            return attacker.ascend(images, labels, [threat.radius])
        if name in SUITES:
            return autoattack(attacker, images, labels, suite=name, seed=first_seed)
        classes = [None] if name == "pgd" else list(top_wrong_classes(logits, labels, targets).T)
        return attacker.with_restarts(batch, sizes, classes * restarts, generator(name))

    def record(batch: CleanBatch) -> None:
        images, labels, logits = batch
        clean = is_correct(logits, labels)
        images, labels, logits = batch = images[clean], labels[clean], logits[clean]
        correct["clean"].append(clean.cpu())
        unbroken = torch.ones_like(labels, dtype=torch.bool)
        for name in (*names, "noise"):
            robust = clean.clone()
            if threat.radius and len(labels):
                attacked = attack(name, batch)
                answers = attacker.classifier.logits(attacked)
                robust[clean] = withstood = is_correct(answers, labels)
                new, unbroken = unbroken & ~withstood, unbroken & withstood
                add_examples(examples, images[new], attacked[new], labels[new], answers[new].argmax(1))
            correct[name].append(robust.cpu())

    examples: list[Example] = []
    correct: dict[str, list[Tensor]] = defaultdict(list)
    true_labels: list[Tensor] = []
    predictions: list[Tensor] = []
    progress_display = progress_bar(_length(data), "Attacking", unit="image", show=progress)
    with attacking(model, threat) as attacker, progress_display as bar:
        if is_pair(data):  # All in memory, so a bad pixel at the end need not wait for the attacks.
            for images, _ in in_batches(data, 4096):
                threat.checked(images)
        for batch in in_batches(data, batch_size):
            for images, labels, logits in attacker.batches(*batch, batch_size):
                if not true_labels:
                    known_names = _checked_names(class_names, data, attacker.classifier, logits.shape[1])
                if not true_labels and threat.radius:
                    _diagnostics.check_gradients(attacker, images, labels, logits)
                record((images, labels, logits))
                true_labels.append(labels.cpu())
                predictions.append(logits.argmax(1).cpu())
                bar.update(len(labels))
    outcome = {name: torch.cat(parts) for name, parts in correct.items()}
    _diagnostics.compare_attacks(attacker.classifier, outcome)
    _diagnostics.check_above_chance(attacker.classifier, torch.cat(predictions), torch.cat(true_labels))
    return Evaluation(
        radius=threat.radii,
        norm=norm,
        accuracies={name: outcome[name].double().mean().item() for name in ("clean", *names)},
        robust=torch.stack(list(outcome.values())).all(0).numpy(),
        warnings=tuple(attacker.classifier.warnings),
        labels=torch.cat(true_labels).numpy(),
        correct=outcome["clean"].numpy(),
        class_names=known_names,
        examples=tuple(sorted(examples, key=lambda example: example.label)),
    )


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


def _length(data: Data) -> int | None:
    images = data[0] if is_pair(data) else getattr(data, "dataset", data if isinstance(data, Dataset) else None)  # type: ignore[index]
    return len(images) if isinstance(images, Sized) else None
