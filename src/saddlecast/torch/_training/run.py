"""The state of a training run: its history, its best weights, and the checkpoints from which it resumes exactly."""

import copy
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from saddlecast._core.outcome import Status, warn
from saddlecast.torch._files import CHECKPOINT, NETWORK, read_tree, write_network, write_tree

from .recipes import Recipe, as_settings
from .record import Training, Validation, write_record
from .stepper import Stepper
from .validation import score_name


@dataclass
class TrainingState:
    """A run's history and best weights, and its files."""

    stepper: Stepper
    settings: dict[str, Any]
    total: int
    folder: Path | None
    losses: list[float] = field(default_factory=list)
    validations: list[Validation] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    best_weights: dict[str, Any] | None = None
    collapsed_at: int | None = None
    started_at: float = field(default_factory=time.monotonic)
    saved_at: float = field(default_factory=time.monotonic)

    @property
    def step(self) -> int:
        return len(self.losses)

    @property
    def best(self) -> tuple[float, Validation] | None:
        """The validation with the highest score. Clean accuracy breaks a tie, and then the later step."""
        checks = zip(self.scores, self.validations, strict=True)
        return max(checks, key=lambda each: (each[0], each[1].clean_accuracy, each[1].step), default=None)

    def add_validation(self, clean: float, attacked: float, score: float) -> None:
        self.validations.append(Validation(self.step, clean, attacked))
        self.scores.append(score)
        if self.best == (score, self.validations[-1]):
            self.best_weights = copy.deepcopy(self.stepper.model.state_dict())

    def progress_text(self) -> str:
        robust = f", validation {score_name(self.stepper.recipe)} {self.scores[-1]:.1%}" if self.scores else ""
        return f"loss {np.mean(self.losses[-50:]):.3f}{robust}"

    def restore(self, saved: dict[str, Any], source: Path) -> None:
        before = as_settings(Recipe(radius=0)) | saved["run"]  # Version 1 lacks the newer settings.
        changed = [
            f"{name} was {before.get(name)!r} and is now {value!r}"
            for name, value in self.settings.items()
            if before.get(name) != value
        ]
        if changed:
            raise ValueError(f"{source} is from another run: {'; '.join(changed)}. Change back, or use a new folder.")
        self.stepper.load_state_dict(saved["state"], source)
        self.losses, self.best_weights = saved["losses"].tolist(), saved["best_weights"]
        self.validations = [Validation(*check) for check in saved["validations"]]
        self.scores = saved.get("scores", [check.pgd_accuracy for check in self.validations])
        self.collapsed_at = saved.get("collapsed_at")
        self.started_at -= saved["seconds"]

    def save(self, status: Status) -> None:
        """Write the checkpoint, and then the two files that can be made again from it."""
        if self.folder is not None:
            state, record = self.stepper.state_dict(), self.record(status)
            checkpoint = {
                "run": self.settings,
                "state": state,
                "best_weights": self.best_weights,
                "losses": torch.from_numpy(record.losses),
                "validations": self.validations,
                "scores": self.scores,
                "collapsed_at": self.collapsed_at,
                "seconds": record.seconds,
            }
            write_tree(self.folder / CHECKPOINT, "checkpoint", checkpoint)
            kept = self.best_weights or state["weights"]
            write_network(self.folder, self.stepper.model, kept, as_settings(record.recipe))
            write_record(self.folder, record)
        self.saved_at = time.monotonic()

    def finish(self, status: Status) -> Training:
        record = self.record(status)
        if status == Status.DIVERGED:  # The last checkpoint stays: the state that has just failed is of no use.
            warn(record.message)
            if self.folder is not None:
                write_record(self.folder, record)
        else:
            self.save(status)
        if self.best_weights:
            self.stepper.model.load_state_dict(self.best_weights)
        self.stepper.model.zero_grad()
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
                f"{score_name(self.stepper.recipe)} accuracy in validation."
            )
        if self.collapsed_at is not None:
            message += f" {collapse_message(self.collapsed_at)}"
        return Training(
            recipe=self.stepper.recipe,
            seed=self.settings["seed"],
            losses=np.array(self.losses),
            validations=tuple(self.validations),
            kept_step=kept.step if kept else self.step,
            seconds=time.monotonic() - self.started_at,
            status=status,
            message=message,
            scores=tuple(self.scores),
            group_weights=tuple(self.stepper.worst_group.weights.tolist()),
        )


def collapse_message(step: int) -> str:
    """What to tell the user of catastrophic overfitting."""
    return (
        f"One-step training had collapsed by step {step:,}: the network withstands FGSM but not PGD. "
        "Train with the method 'pgd' and two or three attack steps."
    )


def checkpoint_in(folder: Path, resume: bool) -> dict[str, Any] | None:
    """The checkpoint to go on from, if any, refusing a folder in which an earlier run would be overwritten."""
    if (folder / CHECKPOINT).exists():
        if resume:
            return read_tree(folder / CHECKPOINT, "checkpoint")
        raise FileExistsError(f"{folder} already holds a run. Resume it, or choose another folder.")
    if (folder / NETWORK).exists():
        raise FileExistsError(f"{folder} holds a network but no checkpoint to resume from. Choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    return None
