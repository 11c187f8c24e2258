"""The state of a training run: its history, its best weights, and the checkpoints from which it resumes exactly."""

import copy
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from saddlecast._core.outcome import Status, warn
from saddlecast.torch._files import CHECKPOINT, Tree, write_network, write_tree

from .folder import RunFolder
from .learner import Learner
from .recipes import Recipe, as_settings, from_settings, resumed
from .record import Training, Validation, write_record
from .validation import HeldOutAccuracy, score_name


@dataclass(frozen=True)
class RunIdentity:
    """What, beside its recipe, makes a run the same run: its seed, and digests of its data and of their groups."""

    seed: int
    data: str
    groups: str | None


def check_same_run(stored: Tree, recipe: Recipe, identity: RunIdentity, source: Path) -> None:
    """Refuse to resume a checkpoint with these stored settings, if the call asks for others."""
    own_recipe = from_settings(stored)
    before = stored | as_settings(own_recipe)
    asked = resumed(recipe, own_recipe) | asdict(identity)
    changes = [
        f"{name} was {before.get(name)!r} and is now {value!r}"
        for name, value in asked.items()
        if before.get(name) != value
    ]
    if changes:
        raise ValueError(f"{source} is from another run: {'; '.join(changes)}. Change back, or use a new folder.")


@dataclass
class TrainingState:
    """A run's history and best weights, and its files."""

    learner: Learner
    identity: RunIdentity
    total: int
    folder: RunFolder | None
    losses: list[float] = field(default_factory=list)
    validations: list[Validation] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    best_weights: dict[str, Tensor] | None = None
    collapsed_at: int | None = None
    started_at: float = field(default_factory=time.monotonic)
    saved_at: float = field(default_factory=time.monotonic)

    @property
    def recipe(self) -> Recipe:
        return self.learner.recipe

    @property
    def step(self) -> int:
        return len(self.losses)

    @property
    def best(self) -> tuple[float, Validation] | None:
        """The validation with the highest score. Clean accuracy breaks a tie, and then the later step."""
        checks = zip(self.scores, self.validations, strict=True)
        return max(checks, key=lambda each: (each[0], each[1].clean_accuracy, each[1].step), default=None)

    def add_validation(self, accuracy: HeldOutAccuracy) -> None:
        self.validations.append(Validation(self.step, accuracy.clean, accuracy.attacked))
        self.scores.append(accuracy.score)
        if self.best == (accuracy.score, self.validations[-1]):
            self.best_weights = copy.deepcopy(self.learner.model.state_dict())

    def progress_text(self) -> str:
        if not self.losses:
            return ""
        robust = f", validation {score_name(self.recipe)} {self.scores[-1]:.1%}" if self.scores else ""
        return f"loss {np.mean(self.losses[-50:]):.3f}{robust}"

    def restore(self, saved: Tree, source: Path) -> None:
        self.learner.load_state_dict(saved["state"], source)
        self.losses = saved["losses"].tolist()
        self.best_weights = saved["best_weights"]
        self.validations = [Validation(*check) for check in saved["validations"]]
        self.scores = saved.get("scores", [check.pgd_accuracy for check in self.validations])
        self.collapsed_at = saved.get("collapsed_at")
        self.started_at -= saved["seconds"]

    def save(self, status: Status) -> None:
        """Write the checkpoint, and then the two files that can be made again from it."""
        if self.folder is not None:
            self._write(self.folder, self.record(status))
        self.saved_at = time.monotonic()

    def _write(self, folder: RunFolder, record: Training) -> None:
        state = self.learner.state_dict()
        checkpoint = {
            "run": as_settings(self.recipe) | asdict(self.identity),
            "state": state,
            "best_weights": self.best_weights,
            "losses": torch.from_numpy(record.losses),
            "validations": self.validations,
            "scores": self.scores,
            "collapsed_at": self.collapsed_at,
            "seconds": record.seconds,
        }
        write_tree(folder.path / CHECKPOINT, "checkpoint", checkpoint)
        folder.remove_outdated()
        write_network(folder.path, self.learner.model, self.best_weights or state["weights"], as_settings(self.recipe))
        write_record(folder.path, record)

    def finish(self, status: Status) -> Training:
        record = self.record(status)
        if status == Status.DIVERGED:  # The last checkpoint stays: the state that has just failed is of no use.
            warn(record.message)
            if self.folder is not None:
                self.folder.remove_outdated()
                write_record(self.folder.path, record)
        else:
            self.save(status)
        if self.best_weights:
            self.learner.model.load_state_dict(self.best_weights)
        self.learner.model.zero_grad()
        return record

    def record(self, status: Status) -> Training:
        message = {
            Status.OK: f"Trained for {self.total:,} steps.",
            Status.STOPPED: f"Stopped after {self.step:,} of {self.total:,} steps.",
            Status.DIVERGED: f"Training overflowed after {self.step:,} steps; lower the learning rate.",
        }[status]
        score, kept = self.best or (None, None)
        if kept:
            message += (
                f" Kept step {kept.step:,}, with {kept.clean_accuracy:.1%} clean and {score:.1%} "
                f"{score_name(self.recipe)} accuracy in validation."
            )
        if self.collapsed_at is not None:
            message += f" {collapse_message(self.collapsed_at)}"
        return Training(
            recipe=self.recipe,
            seed=self.identity.seed,
            losses=np.array(self.losses),
            validations=tuple(self.validations),
            kept_step=kept.step if kept else self.step,
            seconds=time.monotonic() - self.started_at,
            status=status,
            message=message,
            scores=tuple(self.scores),
            group_weights=tuple(self.learner.worst_group.weights.tolist()),
        )


def collapse_message(step: int) -> str:
    """What to tell the user of catastrophic overfitting."""
    return (
        f"One-step training had collapsed by step {step:,}: the network withstands FGSM but not PGD. "
        "Train with the method 'pgd' and two or three attack steps."
    )
