"""One training step, with everything that it changes: the weights, the optimizer, the anchors and the dual weights."""

import math
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim import Adam, Optimizer

from saddlecast.torch import _distributed
from saddlecast.torch._files import load_weights
from saddlecast.torch._wrappers import local, set_mode, unwrapped

from .batches import augmented
from .groups import WorstGroup
from .objective import RobustLoss
from .optimizer import SmoothedGDA
from .recipes import Recipe, rate_factor

_FULL_RATE_FAN_IN = 16  # Tuned: with `scale_rates`, a layer with more inputs than this learns more slowly.
_NEGLIGIBLE_MOMENT = 1e-30  # Derived: over Adam's ε of 1e-8, this moves a weight by at most 1e-22 of its rate.
_FLUSH_STEPS = 100  # Derived: at β₁ = 0.9, a moment takes 173 steps to decay from there to float32's subnormal numbers.


class Stepper:
    """A model, and the loss and the optimizer that a recipe gives it."""

    def __init__(self, model: nn.Module, recipe: Recipe, optimizer: Optimizer | None) -> None:
        self.model, self.recipe, self._device = unwrapped(model), recipe, device_of(model)
        self._objective = RobustLoss(
            local(model),
            radius=np.multiply(recipe.radius, recipe.overshoot),
            norm=recipe.norm,
            bounds=recipe.bounds,
            method=recipe.method,
            targets=recipe.targets,
            steps=recipe.attack_steps,
            step_size=recipe.step_size,
            random_start=recipe.random_start,
            dual_rate=recipe.dual_rate,
            reduction="none",
        )
        self.worst_group = WorstGroup(rate=recipe.group_rate)
        self._optimizer = _smoothed(self.model, recipe, optimizer)
        for group in self._optimizer.param_groups:
            group.setdefault("initial_lr", float(group["lr"]))
        self._precision = _precision(recipe.precision, self._device, next(self.model.parameters()).dtype)
        self._scaler = torch.amp.GradScaler(self._device.type, enabled=self._precision == torch.float16)

    def step(
        self, images: Tensor, labels: Tensor, indices: Tensor | None, groups: Tensor | None, progress: float
    ) -> float:
        """Train on a batch, and return its loss over all processes. One that is not finite changes no weight."""
        recipe = self.recipe
        for group in self._optimizer.param_groups:
            group["lr"] = group["initial_lr"] * rate_factor(recipe, progress)
        if recipe.augment:
            images = augmented(images)
        self._optimizer.zero_grad()
        with nullcontext() if self._precision is None else torch.autocast(self._device.type, self._precision):
            ramp = min(1.0, progress / recipe.ramp) if recipe.ramp else 1.0
            losses = self._objective(images, labels, indices, ramp=ramp)
        self._scaler.scale(losses.mean() if groups is None else self.worst_group(losses, groups)).backward()
        worst = sum(_distributed.all_gather(self._objective.worst_loss.item())) / _distributed.world_size()
        if math.isfinite(worst):
            _distributed.average_gradients(self.model)
            if recipe.clip_norm is not None:
                self._scaler.unscale_(self._optimizer)
                nn.utils.clip_grad_norm_(self.model.parameters(), recipe.clip_norm)
            self._scaler.step(self._optimizer)
            self._scaler.update()
            _distributed.broadcast_tensors(self.model.buffers())
        return worst

    def is_finite(self) -> bool:
        """Whether the trained weights are finite. A finite loss can still have a gradient that is not."""
        return all(weight.isfinite().all() for weight in self.model.parameters() if weight.requires_grad)

    def state_dict(self) -> dict[str, Any]:
        """Everything that the next step depends on."""
        return {
            "weights": self.model.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "optimizer_kind": type(self._optimizer.primal).__name__,
            "objective": self._objective.state_dict(),
            "groups": self.worst_group.state_dict(),
            "scaler": self._scaler.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any], source: Path) -> None:
        """Restore what `state_dict` returned."""
        if state["optimizer_kind"] != (kind := type(self._optimizer.primal).__name__):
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
        if (weights := list(part.parameters())) and not any(weight.requires_grad for weight in weights):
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


def _adam(model: nn.Module, recipe: Recipe) -> Adam:
    by_rate: dict[float, list[Tensor]] = {}
    for weight in model.parameters():
        if weight.requires_grad:
            # Adam moves every weight by about its rate, and so a unit's input by about √fan-in times that.
            fan_in = weight.shape[1:].numel() if recipe.scale_rates else 1
            by_rate.setdefault(recipe.learning_rate * min(1, math.sqrt(_FULL_RATE_FAN_IN / fan_in)), []).append(weight)
    groups = [{"params": weights, "lr": rate} for rate, weights in by_rate.items()]
    device = device_of(model).type
    adam = Adam(groups, recipe.learning_rate, recipe.betas, fused=device in ("cpu", "cuda"))
    if device == "cpu":
        adam.register_step_post_hook(_flush_moments)
    return adam


def _flush_moments(adam: Optimizer, *_: Any) -> None:
    """Zero the first moments of dead units. Left to decay, they stay subnormal, which is slow on Intel's processors."""
    for state in adam.state.values():
        if int(state["step"]) % _FLUSH_STEPS == 0:
            state["exp_avg"].masked_fill_(state["exp_avg"].abs() < _NEGLIGIBLE_MOMENT, 0)


def _smoothed(model: nn.Module, recipe: Recipe, optimizer: Optimizer | None) -> SmoothedGDA:
    if optimizer is None:
        optimizer = _adam(model, recipe)
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"optimizer must be a torch optimizer over the model's parameters, not {optimizer!r}.")
    if set(model.parameters()).isdisjoint(p for group in optimizer.param_groups for p in group["params"]):
        raise ValueError("optimizer holds none of this model's parameters, so it would train nothing.")
    if isinstance(optimizer, SmoothedGDA):
        return optimizer
    smoothing = recipe.smoothing if recipe.method == "smoothed-gda" else 0.0
    for group in optimizer.param_groups:  # The optimizer may have served another recipe.
        group.update(smoothing=smoothing, averaging=recipe.averaging)
    return SmoothedGDA(optimizer, smoothing=smoothing, averaging=recipe.averaging)


def _precision(name: str, device: torch.device, weights: torch.dtype) -> torch.dtype | None:
    """The type for autocast, if any. Where bfloat16 is emulated it is several times slower than float32."""
    if name != "auto":
        return None if name == "float32" else getattr(torch, name)
    if device.type == "cuda":
        fast = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        # Older releases of PyTorch cannot tell.
        abilities: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
        fast = device.type == "cpu" and any(abilities.get(unit) for unit in ("avx512_bf16", "amx_bf16"))
    return torch.bfloat16 if fast and weights == torch.float32 else None
