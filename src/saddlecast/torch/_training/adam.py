"""The optimizer that a recipe gives a model."""

import math

import torch
from torch import Tensor, nn
from torch.optim import Adam, Optimizer

from .optimizer import SmoothedGDA
from .recipes import Recipe

_FULL_RATE_FAN_IN = 16  # Tuned: with `scale_rates`, a layer with more inputs than this learns more slowly.
_NEGLIGIBLE_MOMENT = 1e-30  # Derived: over Adam's ε of 1e-8, this moves a weight by at most 1e-22 of its rate.
_FLUSH_STEPS = 100  # Derived: at β₁ = 0.9, a moment takes 173 steps to decay from there to float32's subnormal numbers.


def optimizer_for(model: nn.Module, recipe: Recipe, given: Optimizer | None) -> SmoothedGDA:
    """The user's optimizer or else Adam, with a proximal term that is 0 unless the method is Smoothed-GDA."""
    primal = _adam(model, recipe) if given is None else given
    if not isinstance(primal, Optimizer):
        raise TypeError(f"optimizer must be a torch optimizer over the model's parameters, not {primal!r}.")
    if set(model.parameters()).isdisjoint(weight for group in primal.param_groups for weight in group["params"]):
        raise ValueError("optimizer holds none of this model's parameters, so it would train nothing.")
    if isinstance(primal, SmoothedGDA):
        return primal
    smoothing = recipe.smoothing if recipe.method == "smoothed-gda" else 0.0
    for group in primal.param_groups:  # The optimizer may have served another recipe.
        group.update(smoothing=smoothing, averaging=recipe.averaging)
    return SmoothedGDA(primal, smoothing=smoothing, averaging=recipe.averaging)


def _adam(model: nn.Module, recipe: Recipe) -> Adam:
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    by_rate: dict[float, list[Tensor]] = {}
    for weight in weights:
        by_rate.setdefault(_rate(weight, recipe), []).append(weight)
    groups = [{"params": members, "lr": rate} for rate, members in by_rate.items()]
    adam = Adam(groups, recipe.learning_rate, recipe.betas, fused=all(map(_can_be_fused, weights)))
    if weights[0].is_cpu:
        adam.register_step_post_hook(_flush_moments)
    return adam


def _rate(weight: Tensor, recipe: Recipe) -> float:
    """Adam moves every weight by about its rate, and so a unit's input by about √fan-in times that."""
    fan_in = weight.shape[1:].numel()
    if recipe.scale_rates and fan_in > _FULL_RATE_FAN_IN:
        return recipe.learning_rate * math.sqrt(_FULL_RATE_FAN_IN / fan_in)
    return recipe.learning_rate


def _can_be_fused(weight: Tensor) -> bool:
    """The fused kernel takes a weight for one unbroken run of real numbers, and does not check that it is."""
    is_unbroken = weight.is_contiguous() or weight.is_contiguous(memory_format=torch.channels_last)
    return is_unbroken and weight.is_floating_point() and weight.device.type in ("cpu", "cuda")


def _flush_moments(adam: Optimizer, *_: object) -> None:
    """Zero the first moments of dead units. Left to decay, they stay subnormal, which is slow on Intel's processors."""
    for state in adam.state.values():
        if int(state["step"]) % _FLUSH_STEPS == 0:
            state["exp_avg"].masked_fill_(state["exp_avg"].abs() < _NEGLIGIBLE_MOMENT, 0)
