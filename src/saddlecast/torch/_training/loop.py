"""The training loop."""

import hashlib
import math
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.optim import Optimizer

from saddlecast._core.checks import count, real
from saddlecast._core.outcome import Status, warn
from saddlecast._core.progress import progress_bar
from saddlecast._io.storage import PathLike
from saddlecast.torch import _distributed
from saddlecast.torch._data.samples import Batch, Data
from saddlecast.torch._files import CHECKPOINT, Tree
from saddlecast.torch._wrappers import set_mode

from .batches import Batches, fork_generators
from .folder import RunFolder
from .groups import Memberships, memberships
from .learner import Learner, device_of, has_batch_norm, start_training
from .recipes import Recipe, adapted, from_settings, threat_of
from .record import Training
from .run import RunIdentity, TrainingState, check_same_run, collapse_message
from .validation import check_data, has_collapsed, validate


def train(
    model: nn.Module,
    data: Data,
    recipe: Recipe,
    *,
    validation: Data | None = None,
    groups: ArrayLike | None = None,
    validation_groups: ArrayLike | None = None,
    optimizer: Optimizer | None = None,
    folder: PathLike | None = None,
    resume: bool = False,
    seed: int | None = None,
    validate_every: int | None = None,
    checkpoint_seconds: float = 60,
    callback: Callable[[int, float], bool | None] | None = None,
    progress: bool = True,
) -> Training:
    """Train a model to withstand the recipe's attack, and leave it in evaluation mode with its best weights.

    Under `torchrun`, make the same call in every process, each with the model on its own device.

    Args:
        model: Gives logits. It is trained where it is. Frozen layers stay frozen, their statistics too.
        data: `(images, labels)`, a data set, a DataLoader, or any other source of batches.
        recipe: The attack, the method and the schedule.
        validation: Held-out data, in the same forms. The weights with the best of `Training.scores` are kept;
            without validation, the last.
        groups: For `Recipe(worst="group")`, each image's group, counted from 0, in the order of the data set.
        validation_groups: The same for the held-out images.
        optimizer: The primal step, in place of Adam. The recipe's schedule scales its learning rates.
        folder: Where to write the checkpoint, the network and the record. Another run is never overwritten.
        resume: Go on from the folder's checkpoint, if it has one. The run keeps its own settings, and is refused if the
            recipe gives others.
        seed: For the order of the images, the attacks, dropout and augmentation. The global generators are left alone.
        validate_every: Steps between validations. By default they follow from the recipe.
        checkpoint_seconds: The time between checkpoints. One is also written at each validation and at the end.
        callback: Called with the number of steps done and the last loss. It returns `True` to stop the run, which
            can then be resumed.
        progress: Whether to show a bar on a terminal.
    """
    if not isinstance(recipe, Recipe):
        raise TypeError(f"recipe must be a Recipe, such as Recipe(radius=0.1), not {recipe!r}.")
    if resume and folder is None:
        raise ValueError("resume needs the folder that holds the checkpoint.")
    real("checkpoint_seconds", checkpoint_seconds, low=0)
    device = device_of(model)
    _distributed.join_group(device)
    files = folder if folder is None or isinstance(folder, RunFolder) else RunFolder(folder)
    claim = files.claimed() if files else nullcontext()

    with claim, fork_generators(device), torch.inference_mode(False), torch.enable_grad():
        saved = files.checkpoint(resume=resume) if files else None
        settled = from_settings(saved["run"]) if saved else adapted(recipe, model)
        seed = _seed(seed, saved)
        least_images = 2 if has_batch_norm(model) else 1
        batches = Batches(data, batch_size=settled.batch_size, seed=seed, device=device, least=least_images)
        check_data(model, threat_of(settled), _images_to_check(model, batches), validation)
        members = memberships(settled.worst, groups, batches.images, validation, validation_groups)
        identity = RunIdentity(seed, batches.fingerprint(), _digest(members.training))
        if files and saved:
            check_same_run(saved["run"], recipe, identity, files.path / CHECKPOINT)

        total = max(1, round(settled.epochs * batches.per_epoch))
        own_files = files if _distributed.rank() == 0 else None
        state = TrainingState(Learner(model, settled, optimizer), identity, total, own_files)
        if files and saved:
            state.restore(saved, files.path / CHECKPOINT)
        _distributed.broadcast_tensors([*model.parameters(), *model.buffers()])

        interval = _validation_interval(validate_every, settled, total, batches.per_epoch)
        loop = _Loop(model, state, members, validation, interval, checkpoint_seconds, callback)
        status = loop.run(batches.between(state.step, total), progress=progress)
        record = state.finish(status)
        _distributed.all_gather(None)  # No process goes on before the files are written.
        return record


@dataclass(frozen=True)
class _Loop:
    """Takes the steps of a run, and between them validates, saves and asks the callback."""

    model: nn.Module
    state: TrainingState
    members: Memberships
    validation: Data | None
    validate_every: int
    checkpoint_seconds: float
    callback: Callable[[int, float], bool | None] | None

    def run(self, batches: Iterator[Batch], *, progress: bool) -> Status:
        start_training(self.model)
        status = Status.OK
        show = progress and _distributed.rank() == 0
        with progress_bar(self.state.total, "Training", unit="step", show=show) as bar:
            bar.update(self.state.step)
            for batch in batches:
                status = self._advance(batch)
                bar.set_postfix_str(self.state.progress_text(), refresh=False)
                bar.update()
                if status != Status.OK:
                    break
        set_mode(self.model, training=False)
        return status if self.state.learner.is_finite() else Status.DIVERGED

    def _advance(self, batch: Batch) -> Status:
        state = self.state
        progress = (state.step + 0.5) / state.total
        loss = state.learner.step(batch, self.members.of(batch), progress)
        if not math.isfinite(loss):
            return Status.DIVERGED
        state.losses.append(loss)

        is_last = state.step == state.total
        should_save = time.monotonic() - state.saved_at >= self.checkpoint_seconds
        if is_last or state.step % self.validate_every == 0:
            self._watch_for_collapse(batch)
            if self.validation is not None:
                state.add_validation(validate(self.model, state.recipe, self.validation, self.members.validation))
                should_save = True
        if should_save and not is_last and state.learner.is_finite():
            state.save(Status.STOPPED)
        return Status.STOPPED if self._is_asked_to_stop(loss) and not is_last else Status.OK

    def _watch_for_collapse(self, batch: Batch) -> None:
        state = self.state
        if state.collapsed_at or not _is_one_step(state.recipe):
            return
        if has_collapsed(self.model, threat_of(state.recipe), batch.images, batch.labels):
            state.collapsed_at = state.step
            warn(collapse_message(state.step))

    def _is_asked_to_stop(self, loss: float) -> bool:
        if self.callback is None:
            return False
        return any(_distributed.all_gather(bool(self.callback(self.state.step, loss))))


def _seed(given: int | None, saved: Tree | None) -> int:
    if given is not None:
        return count("seed", given, low=0)
    return saved["run"]["seed"] if saved else _distributed.from_rank_zero(lambda: secrets.randbits(32))


def _images_to_check(model: nn.Module, batches: Batches) -> tuple[Tensor, Tensor] | None:
    """All the images if they are in memory. Lazy layers need some in any case, to take their shapes from."""
    if batches.pair or not any(map(nn.parameter.is_lazy, model.parameters())):
        return batches.pair
    first = next(batches.between(0, 1))
    return first.images, first.labels


def _digest(groups: Tensor | None) -> str | None:
    return None if groups is None else hashlib.sha256(groups.numpy().tobytes()).hexdigest()[:12]


def _validation_interval(given: int | None, recipe: Recipe, total: int, per_epoch: int) -> int:
    if given is not None:
        return count("validate_every", given)
    if recipe.validations:
        return math.ceil(total / recipe.validations)
    return min(per_epoch, math.ceil(total / 5))


def _is_one_step(recipe: Recipe) -> bool:
    return recipe.method == "fgsm" or (recipe.method not in ("ibp", "noise") and recipe.attack_steps == 1)
