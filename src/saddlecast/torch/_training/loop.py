"""The training loop."""

import hashlib
import math
import secrets
import time
from collections.abc import Callable
from pathlib import Path

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader, SequentialSampler

from saddlecast._core.checks import count, real
from saddlecast._core.outcome import Status, warn
from saddlecast._core.progress import progress_bar
from saddlecast._io.storage import PathLike
from saddlecast.torch import _distributed
from saddlecast.torch._data.samples import Data, in_batches
from saddlecast.torch._files import CHECKPOINT
from saddlecast.torch._wrappers import set_mode

from .batches import Batches, fork_generators
from .groups import checked_groups
from .recipes import Recipe, as_settings, threat_of
from .record import Training
from .run import TrainingState, checkpoint_in, collapse_message
from .stepper import Stepper, device_of, has_batch_norm, start_training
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
        folder: Where to write the checkpoint, the network and the record. An earlier run is never overwritten.
        resume: Go on from the folder's checkpoint, if it has one.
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
    device, threat = device_of(model), threat_of(recipe)
    _distributed.join_group(device)
    with fork_generators(device), torch.inference_mode(False), torch.enable_grad():
        # Only rank 0 uses the files.
        saved = _distributed.from_rank_zero(lambda: None if folder is None else checkpoint_in(Path(folder), resume))
        directory = None if folder is None or _distributed.rank() else Path(folder)
        if seed is None:
            seed = saved["run"]["seed"] if saved else _distributed.from_rank_zero(lambda: secrets.randbits(32))
        seed, least = count("seed", seed, low=0), 2 if has_batch_norm(model) else 1
        batches = Batches(data, batch_size=recipe.batch_size, seed=seed, device=device, least=least)
        check_data(model, threat, batches.pair, validation)
        members, held_members = _memberships(recipe, batches, groups, validation, validation_groups)
        total = max(1, round(recipe.epochs * batches.per_epoch))
        every = -(-total // recipe.validations) if recipe.validations else min(batches.per_epoch, -(-total // 5))
        every = every if validate_every is None else count("validate_every", validate_every)
        settings = as_settings(recipe) | {"seed": seed, "data": batches.fingerprint()}
        settings["groups"] = None if members is None else hashlib.sha256(members.numpy().tobytes()).hexdigest()[:12]
        run = TrainingState(Stepper(model, recipe, optimizer), settings, total, directory)
        if saved and folder is not None:
            run.restore(saved, Path(folder, CHECKPOINT))
        _distributed.broadcast_tensors([*model.parameters(), *model.buffers()])

        start_training(model)
        status = Status.OK
        with progress_bar(total, "Training", unit="step", show=progress and _distributed.rank() == 0) as bar:
            bar.update(run.step)
            for images, labels, indices in batches.between(run.step, total):
                batch_groups = labels if recipe.worst == "class" else _groups_at(members, indices)
                loss = run.stepper.step(images, labels, indices, batch_groups, (run.step + 0.5) / total)
                if not math.isfinite(loss):
                    status = Status.DIVERGED
                    break
                run.losses.append(loss)
                due = time.monotonic() - run.saved_at >= checkpoint_seconds
                if run.step % every == 0 or run.step == total:
                    if _is_one_step(recipe) and not run.collapsed_at and has_collapsed(model, threat, images, labels):
                        run.collapsed_at = run.step
                        warn(collapse_message(run.step))
                    if validation is not None:
                        run.add_validation(*validate(model, recipe, validation, held_members))
                        due = True
                bar.set_postfix_str(run.progress_text(), refresh=False)
                bar.update()
                if due and run.step < total and run.stepper.is_finite():
                    run.save(Status.STOPPED)
                if callback and any(_distributed.all_gather(bool(callback(run.step, loss)))) and run.step < total:
                    status = Status.STOPPED
                    break
        set_mode(model, training=False)
        record = run.finish(status if run.stepper.is_finite() else Status.DIVERGED)
        _distributed.all_gather(None)  # No process goes on before the files are written.
        return record


def _is_one_step(recipe: Recipe) -> bool:
    return recipe.method == "fgsm" or (recipe.method != "ibp" and recipe.attack_steps == 1)


def _memberships(
    recipe: Recipe, batches: Batches, groups: ArrayLike | None, validation: Data | None, held_groups: ArrayLike | None
) -> tuple[Tensor | None, Tensor | None]:
    """The groups of the training images and of the held-out ones, checked."""
    if (recipe.worst == "group") != (groups is not None):
        raise ValueError("groups and Recipe(worst='group') go together: give both, or neither.")
    if (groups is not None and validation is not None) != (held_groups is not None):
        raise ValueError("Give validation_groups when, and only when, you give both groups and validation.")
    if (
        isinstance(validation, DataLoader)
        and held_groups is not None
        and type(validation.sampler) is not SequentialSampler
    ):
        raise ValueError("validation_groups are matched by order, so the validation loader must not shuffle or sample.")
    members = None if groups is None else checked_groups(groups, batches.images)
    if held_groups is None:
        return members, None
    held_images = sum(len(labels) for _, labels in in_batches(validation, 1024))
    return members, checked_groups(held_groups, held_images, "validation_groups")


def _groups_at(members: Tensor | None, indices: Tensor | None) -> Tensor | None:
    if members is None:
        return None
    if indices is None or not 0 <= min(indices) <= max(indices) < len(members):
        raise ValueError("With groups, each batch of a stream needs a third item: its images' positions in groups.")
    return members[indices]
