"""A user's model as an attack needs it: in evaluation mode, giving logits and gradients, and left as it was found."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import torch
from torch import Tensor, nn

from saddlecast._core.outcome import warn

from . import _outputs
from ._networks import Normalize
from ._threat import ThreatModel
from ._wrappers import fixed_batch_size, local, set_mode, unwrapped

_Result = TypeVar("_Result")


class Classifier:
    """Runs a model on its own device and in its own precision, whatever those of the images are."""

    def __init__(self, model: nn.Module, threat: ThreatModel) -> None:
        self.model = local(model)
        self.warnings: list[str] = []
        self.has_gradient = True
        self._batch_size = fixed_batch_size(model)
        self._channels_last: bool | None = None
        self.gives_probabilities: bool | None = None
        self._weight: Tensor | None = None
        self._check_normalisation(threat)

    @property
    def device(self) -> torch.device | None:
        """Where the model's weights are, if it has any."""
        return None if self._weight is None else self._weight.device

    def placed(self, images: Tensor) -> Tensor:
        """A copy on the model's device. It has the usual layout, and is free of inference mode if the caller is."""
        if self.device is not None and self.device.type == "mps":  # It has no float64.
            images = images.float()
        return images.to(self.device, copy=True, memory_format=torch.contiguous_format)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Switch to evaluation mode with gradients on, and afterwards put each layer back in the mode that it had."""
        tensors = [*self.model.parameters(), *self.model.buffers()]
        self._weight = next((tensor for tensor in tensors if tensor.is_floating_point()), None)
        with ExitStack() as restore, torch.inference_mode(False), torch.enable_grad():
            # Weights that autocast converted without a graph must not be reused by a training pass.
            restore.callback(torch.clear_autocast_cache)
            if any(not nn.parameter.is_lazy(tensor) and tensor.is_inference() for tensor in tensors):
                restore.callback(setattr, self, "model", self.model)  # Autograd refuses such weights, but not copies.
                self.model = copy.deepcopy(self.model)
            modes = [(module, module.training) for module in self.model.modules()]
            restore.callback(_restore_modes, modes)
            set_mode(self.model, training=False)
            if any(isinstance(module, nn.RNNBase) for module, _ in modes):
                # cuDNN differentiates a recurrent layer in training mode only. PyTorch's own kernels do in both.
                restore.callback(setattr, torch.backends.cudnn, "enabled", torch.backends.cudnn.enabled)
                torch.backends.cudnn.enabled = False
            yield

    def warn_once(self, message: str) -> None:
        """Warn, unless this message is already in `warnings`."""
        if message not in self.warnings:
            self.warnings.append(message)
            warn(message)

    def forward(self, images: Tensor, wrapper: nn.Module | None = None) -> Tensor:
        """Logits in float32 or better, from the model or from a wrapper around it."""
        if self._channels_last is None and wrapper is None and images.ndim == 4 and images.is_cpu:
            self._choose_layout(_padded(images.detach(), self._batch_size or 2))
        return self._as_logits(self._with_layout_fallback(lambda: self._all_scores(images, wrapper)), images)

    def logits(self, images: Tensor) -> Tensor:
        """Logits without a graph."""
        with torch.no_grad():
            return self.forward(images)

    def is_correct(self, images: Tensor, labels: Tensor) -> Tensor:
        """Which images are classified as their label."""
        return is_correct(self.logits(images), labels)

    def gradient(self, images: Tensor, cotangent: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """The logits, and their vector-Jacobian product with `cotangent(logits)`, with respect to the images."""

        def compute() -> tuple[Tensor, Tensor]:
            inputs = images.detach().requires_grad_()
            logits = self.forward(inputs)
            gradient = None
            if logits.requires_grad:
                (gradient,) = torch.autograd.grad(logits, inputs, cotangent(logits.detach()), allow_unused=True)
            if gradient is None:
                self.has_gradient = False
                self.warn_once(
                    "No gradient reaches the images through this model, so the attacks cannot work. "
                    "Look for detach, no_grad or a trip through NumPy in its forward method."
                )
                gradient = torch.zeros_like(images)
            return logits.detach(), gradient.nan_to_num(0)

        return self._with_layout_fallback(compute)

    def _choose_layout(self, images: Tensor) -> None:
        """Convolutions follow the layout of their input, and on a CPU channels-last is much the faster.

        It is used if it gives the same answers. Code that assumes the usual strides gives others, with no error.
        """
        model = unwrapped(self.model)  # Each layout would be compiled anew.
        with torch.no_grad(), torch.random.fork_rng([]):
            usual = self._scores(model, images)
            self._channels_last = True
            other = self._with_layout_fallback(lambda: self._scores(model, images))
        tolerance = float(torch.finfo(usual.dtype).eps ** 0.5 * usual.nan_to_num(0, 0, 0).abs().max())
        self._channels_last = self._channels_last and torch.allclose(other, usual, rtol=0, atol=tolerance)

    def _with_layout_fallback(self, compute: Callable[[], _Result]) -> _Result:
        try:
            return compute()
        except RuntimeError:
            if not self._channels_last:
                raise
        self._channels_last = False  # A model that flattens with `view` takes the usual layout only.
        return compute()

    def _all_scores(self, images: Tensor, wrapper: nn.Module | None) -> Tensor:
        model = self.model if wrapper is None else wrapper
        rows = len(images)
        if self._batch_size:
            parts = [self._scores(model, _padded(part, self._batch_size)) for part in images.split(self._batch_size)]
            return torch.cat(parts)[:rows]
        if rows == 1 and wrapper is None:
            # Attacks drop the images that they have broken. Exported and compiled models treat a batch of one apart.
            return self._scores(model, _padded(images, 2))[:1]
        return self._scores(model, images)

    def _scores(self, model: nn.Module, images: Tensor) -> Tensor:
        if self._weight is not None:
            images = images.to(self._weight.dtype)
        if self._channels_last and images.ndim == 4:
            images = torch.empty_like(images, memory_format=torch.channels_last).copy_(images)
        else:
            images = images.clone(memory_format=torch.contiguous_format)  # A model may work in place.
        return _outputs.as_matrix(_outputs.scores_in(model(images), self.warn_once), len(images))

    def _as_logits(self, scores: Tensor, images: Tensor) -> Tensor:
        single = scores.shape[1] == 1
        if single and self.gives_probabilities is None:
            with torch.enable_grad():  # A compiled model's graph would show one opaque node.
                probe = _padded(images.detach(), self._batch_size or 2).requires_grad_()
                self.gives_probabilities = _outputs.may_be_squashed(self._scores(unwrapped(self.model), probe))
        if self.gives_probabilities is not False:
            self.gives_probabilities = _outputs.are_probabilities(scores)
        scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
        if not self.gives_probabilities:
            return _outputs.two_logits(scores) if single else scores
        self.warn_once(
            "The model seems to return probabilities, so their logarithms stand in for logits. Remove its last "
            f"{'sigmoid' if single else 'softmax'}: where that saturates, it hides the gradient from every attack."
        )
        scores = torch.cat([1 - scores, scores], dim=1) if single else scores
        return scores.clamp_min(torch.finfo(scores.dtype).tiny).log()

    def _check_normalisation(self, threat: ThreatModel) -> None:
        layers = sum(isinstance(module, Normalize) for module in self.model.modules())
        if layers > 1:
            self.warn_once(f"The model holds {layers} Normalize layers, so its input may be normalised twice.")
        elif layers and threat.bounds is not None and threat.limits[0] < 0:
            self.warn_once(
                f"The model has its own Normalize layer, yet bounds down to {threat.limits[0]:g} suggest images that "
                "are normalised already. Pass the raw images, or they are normalised twice."
            )


def _padded(images: Tensor, rows: int) -> Tensor:
    """That many images, taken in turn."""
    return images[torch.arange(rows, device=images.device) % len(images)]


def _restore_modes(modes: list[tuple[nn.Module, bool]]) -> None:
    for module, mode in modes:  # Parents come first, and `train` reaches their children.
        if module.training != mode:
            set_mode(module, training=mode)


def is_correct(logits: Tensor, labels: Tensor) -> Tensor:
    """Which rows have their largest logit at their label. A row that holds NaN has none."""
    top, predicted = logits.max(1)
    return (predicted == labels) & ~top.isnan()
