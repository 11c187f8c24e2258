"""A user's own model for the commands: the function that builds it and a file of its weights, or an ONNX file."""

import importlib
import inspect
import math
import pickle
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_model
from torch import Tensor, nn

from saddlecast._core.phrases import suggestion
from saddlecast.torch._files import load_network, load_weights
from saddlecast.torch._verification.readers.onnx_network import OnnxNetwork
from saddlecast.torch._wrappers import unwrapped


def build_model(name: str, classes: int, *, seed: int) -> nn.Module:
    """Call `module:function` or `file.py:function`. An argument named `classes` or `num_classes` gets their number."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        function = _imported(name)
        if isinstance(function, nn.Module):
            return function
        signature = inspect.signature(function)
        arguments = {key: classes for key in ("classes", "num_classes") if key in signature.parameters}
        try:
            signature.bind(**arguments)
        except TypeError as error:
            raise ValueError(f"{name} may require no argument but `classes`: {error}.") from None
        model = function(**arguments)
    if not isinstance(model, nn.Module):
        raise TypeError(f"{name} must return a torch.nn.Module, not {type(model).__name__}.")
    return model


def is_run(path: Path) -> bool:
    """Whether the path is the folder of a training run, or the network file in one."""
    if path.is_dir() or path.suffix != ".safetensors":
        return path.is_dir()
    try:
        with safe_open(path, framework="pt") as file:
            return (file.metadata() or {}).get("format", "").startswith("saddlecast")
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged, or is not a safetensors file: {error}.") from None


def read_weights(model: nn.Module, path: Path) -> None:
    """Load a run's network, a safetensors file, or a state dictionary from `torch.save`. No pickled code is run."""
    if is_run(path):
        load_network(path, model=model)
    elif path.suffix == ".safetensors":
        try:
            load_model(unwrapped(model), path)  # It knows that tied weights are stored once.
        except RuntimeError as error:
            raise ValueError(f"{path} is for another architecture: {' '.join(str(error).split()):.400}") from None
    else:
        load_weights(unwrapped(model), _state_dictionary(path), path)


class OnnxImageNetwork(OnnxNetwork):
    """The network of an ONNX file, for images of a shape. The file may take their channels last, or grey ones flat."""

    def __init__(self, path: Path, shape: tuple[int, ...]) -> None:
        super().__init__(path)
        channels, height, width = shape
        self._takes_channels_last = self.shape != shape and self.shape == (height, width, channels)
        takes_grey = channels == 1 and math.prod(self.shape) == height * width
        if not (self.shape == shape or self._takes_channels_last or takes_grey):
            raise ValueError(f"{path} takes inputs of shape {self.shape}, and the images have shape {shape}.")

    def forward(self, rows: Tensor) -> Tensor:
        images = rows.permute(0, 2, 3, 1) if self._takes_channels_last else rows
        return super().forward(images.flatten(1))


def _imported(name: str) -> Callable[..., object]:
    place, _, attribute = name.rpartition(":")
    if not place or not attribute:
        raise ValueError(f"--model takes module:function or file.py:function, not {name!r}.")
    folder, module_name = (Path(place).parent, Path(place).stem) if place.endswith(".py") else (Path(), place)
    sys.path.insert(0, str(folder.resolve()))  # As `python file.py` does, so that the file can import its neighbours.
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise ValueError(f"--model {name} cannot be imported: {error}.") from None
    if place.endswith(".py") and Path(module.__file__ or "").resolve() != Path(place).resolve():
        raise ValueError(f"{place} is missing, or has the name of the module {module_name}, which is in use already.")
    if not callable(getattr(module, attribute, None)):
        own = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise ValueError(f"{place} has no function {attribute!r}. {suggestion(attribute, own)}")
    return getattr(module, attribute)


def _state_dictionary(path: Path) -> dict[str, Tensor]:
    advice = "Save one with torch.save(model.state_dict(), path)."
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError):
        raise ValueError(
            f"{path} is damaged, or holds pickled code and not just a state dictionary. {advice}"
        ) from None
    if isinstance(stored, Mapping):  # A training checkpoint keeps the weights beside the optimizer's state.
        inner = (stored.get(key) for key in ("state_dict", "model_state_dict", "model", "net"))
        stored = next((state for state in inner if isinstance(state, Mapping)), stored)
    if not isinstance(stored, Mapping) or not any(isinstance(value, Tensor) for value in stored.values()):
        raise ValueError(f"{path} holds no state dictionary. {advice}")
    return dict(stored)
