"""One training step, with everything that it changes: the weights, the optimizer, the anchors and the dual weights."""

import math
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim import Optimizer

from saddlecast.torch import _distributed
from saddlecast.torch._data.samples import Batch
from saddlecast.torch._files import Tree, load_weights
from saddlecast.torch._wrappers import local, set_mode, unwrapped

from .adam import optimizer_for
from .batches import augmented
from .groups import WorstGroup
from .objective import RobustLoss
from .recipes import Recipe, ramp_passed, rate_factor, threat_of


class Learner:
    """A model, and the loss and the optimizer that a recipe gives it."""

    def __init__(self, model: nn.Module, recipe: Recipe, optimizer: Optimizer | None) -> None:
        self.model = unwrapped(model)
        self.recipe = recipe
        self.worst_group = WorstGroup(rate=recipe.group_rate)
        self._device = device_of(model)
        self._objective = RobustLoss(
            local(model),
            radius=threat_of(recipe).widened(recipe.overshoot).radii,
            norm=recipe.norm,
            bounds=recipe.bounds,
            method=recipe.method,
            targets=recipe.targets,
            steps=recipe.attack_steps,
            step_size=recipe.step_size,
            random_start=recipe.random_start,
            noise_std=recipe.noise_std,
            dual_rate=recipe.dual_rate,
            reduction="none",
        )
        self._optimizer = optimizer_for(self.model, recipe, optimizer)
        for group in self._optimizer.param_groups:
            group.setdefault("initial_lr", float(group["lr"]))
        self._precision = _precision(recipe.precision, self._device, next(self.model.parameters()).dtype)
        self._scaler = torch.amp.GradScaler(self._device.type, enabled=self._precision == torch.float16)

    def step(self, batch: Batch, groups: Tensor | None, progress: float) -> float:
        """Train on a batch, when the share `progress` of the run has passed.

        Returns:
            The attacked loss over all processes. One that is not finite has changed no weight.
        """
        self._optimizer.zero_grad()
        losses = self._losses(batch, progress)
        loss = losses.mean() if groups is None else self.worst_group(losses, groups)
        self._scaler.scale(loss).backward()
        attacked_loss = _distributed.mean(self._objective.worst_loss.item())
        if math.isfinite(attacked_loss):
            self._descend(progress)
        return attacked_loss

    def _losses(self, batch: Batch, progress: float) -> Tensor:
        """Each image's loss. During the ramp the radius grows from 0, and any clean share falls from 1."""
        recipe = self.recipe
        images = augmented(batch.images) if recipe.augment else batch.images
        passed = ramp_passed(recipe, progress)
        radius_share = passed ** (recipe.ramp_power or 1)
        clean_share = 1 - passed * (1 - recipe.clean_share) if recipe.clean_share else 0.0
        with self._autocast():
            return self._objective(images, batch.labels, batch.positions, ramp=radius_share, clean_share=clean_share)

    def _descend(self, progress: float) -> None:
        """Step along the gradients, averaged over the processes and clipped, at the rate of the schedule."""
        for group in self._optimizer.param_groups:
            group["lr"] = group["initial_lr"] * rate_factor(self.recipe, progress)
        _distributed.average_gradients(self.model)
        if self.recipe.clip_norm is not None:
            self._scaler.unscale_(self._optimizer)
            nn.utils.clip_grad_norm_(self.model.parameters(), self.recipe.clip_norm)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        _distributed.broadcast_tensors(self.model.buffers())

    def _autocast(self) -> AbstractContextManager[object]:
        return nullcontext() if self._precision is None else torch.autocast(self._device.type, self._precision)

    def is_finite(self) -> bool:
        """Whether the trained weights are finite. A finite loss can still have a gradient that is not."""
        return all(weight.isfinite().all() for weight in self.model.parameters() if weight.requires_grad)

    def state_dict(self) -> Tree:
        """Everything that the next step depends on."""
        return {
            "weights": self.model.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "optimizer_kind": type(self._optimizer.primal).__name__,
            "objective": self._objective.state_dict(),
            "groups": self.worst_group.state_dict(),
            "scaler": self._scaler.state_dict(),
        }

    def load_state_dict(self, state: Tree, source: Path) -> None:
        """Restore what `state_dict` returned."""
        kind = type(self._optimizer.primal).__name__
        if state["optimizer_kind"] != kind:
            raise ValueError(f"{source} was trained with {state['optimizer_kind']}, and cannot go on with {kind}.")
        load_weights(self.model, state["weights"], source)
        self._optimizer.load_state_dict(state["optimizer"])
        self._objective.load_state_dict(state["objective"])
        if self.recipe.worst:
            self.worst_group.load_state_dict(state["groups"])
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])


def start_training(model: nn.Module) -> None:
    """Switch to training mode, but for frozen layers.

    A single layer that was put in evaluation mode stays so. In a part of the model that has weights and trains none of
    them, any layer does, and one with statistics, such as a batch norm, is put there.
    """
    frozen = []
    for part in model.modules():
        weights = list(part.parameters())
        if weights and not any(weight.requires_grad for weight in weights):
            frozen += [layer for layer in part.modules() if not layer.training or list(layer.buffers(recurse=False))]
        elif part.training:
            frozen += [layer for layer in part.children() if not layer.training and not list(layer.children())]
    set_mode(model, training=True)
    for layer in frozen:
        layer.training = False


def has_batch_norm(model: nn.Module) -> bool:
    """Whether a training pass may need two images or more."""
    return any(isinstance(layer, _BatchNorm) for layer in model.modules())


def device_of(model: nn.Module) -> torch.device:
    """The device of a model's trainable parameters."""
    for parameter in unwrapped(model).parameters():
        if not nn.parameter.is_lazy(parameter) and parameter.is_inference():
            raise ValueError("model was made under torch.inference_mode, so it cannot be trained. Make it outside.")
        if parameter.requires_grad:
            return parameter.device
    raise ValueError("model has no parameter that requires a gradient, so there is nothing to train.")


def _precision(name: str, device: torch.device, weights: torch.dtype) -> torch.dtype | None:
    """The type for autocast, if any. Where bfloat16 is emulated it is several times slower than float32."""
    if name != "auto":
        return None if name == "float32" else getattr(torch, name)
    if device.type == "cuda":
        fast = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        # Older releases of PyTorch cannot tell.
        abilities: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
        fast = device.type == "cpu" and any(abilities.get(unit) for unit in ("avx512_bf16", "amx_bf16"))
    return torch.bfloat16 if fast and weights == torch.float32 else None
