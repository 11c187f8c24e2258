"""Checkpoints and networks as safetensors files: tensors, a JSON tree that arranges them, and a checksum."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from saddlecast._io.storage import PathLike, check_version, replacing

from ._networks import NETWORKS
from ._threat import Radius
from ._wrappers import unwrapped

CHECKPOINT, NETWORK = "checkpoint.safetensors", "network.safetensors"
_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+|\b_orig_mod\.")
_VERSIONS = {"checkpoint": 3}  # Other kinds are at version 1.
Tree = dict[str, Any]
"""Nested dictionaries, lists and tuples of tensors and plain values, as a file holds them."""


class Architecture(TypedDict):
    """The arguments that build one of `NETWORKS` again."""

    name: str
    shape: Sequence[int]
    classes: int


@dataclass(frozen=True)
class StoredNetwork:
    """The content of a run's network file. Only a built-in network has an `architecture`."""

    path: Path
    architecture: Architecture | None
    recipe: Tree
    weights: dict[str, Tensor]

    @property
    def radius(self) -> Radius:
        """The radius that it was trained for."""
        return self.recipe["radius"]

    @property
    def norm(self) -> str:
        """The norm of that radius."""
        return self.recipe["norm"]

    def build(self) -> nn.Module:
        """The built-in network with these weights, in evaluation mode."""
        if self.architecture is None:
            raise ValueError(
                f"{self.path} holds the weights of an architecture that is not saddlecast's own. "
                "Build it, and call load_network(folder, model=model)."
            )
        name = self.architecture["name"]
        if name not in NETWORKS:
            raise ValueError(f"{self.path} holds the unknown architecture {name!r}. Upgrade saddlecast.")
        with torch.device("meta"):
            model = NETWORKS[name](self.architecture["shape"], self.architecture["classes"])
        load_weights(model, self.weights, self.path, assign=True)
        return model.eval()


@torch.inference_mode(False)  # Weights made in inference mode could not be trained.
def load_network(folder: PathLike, *, model: nn.Module | None = None) -> nn.Module:
    """The network that `train` or `saddlecast train-network` kept, in evaluation mode. No pickled code is run.

    Args:
        folder: The run's folder, or the file `network.safetensors` in it.
        model: For an architecture of your own, the module to load the weights into.
    """
    stored = read_network(folder)
    if model is None:
        return stored.build()
    load_weights(unwrapped(model), stored.weights, stored.path)
    return model.eval()


def read_network(folder: PathLike) -> StoredNetwork:
    """Read the network file in a run's folder, or that file itself."""
    path = Path(folder) if Path(folder).is_file() else Path(folder) / NETWORK
    if not path.is_file():
        raise FileNotFoundError(f"There is no {path}. Name the folder that a training run wrote.")
    tree = read_tree(path, "network")
    return StoredNetwork(path, tree["architecture"], tree["recipe"], tree["weights"])


def write_network(folder: Path, model: nn.Module, weights: dict[str, Tensor], recipe: Tree) -> None:
    """Store these weights of the model, with what is needed to build it again and to attack it as it was trained."""
    built_in = type(model) in NETWORKS.values()
    architecture = {"name": model.name, "shape": model.shape, "classes": model.classes} if built_in else None
    write_tree(folder / NETWORK, "network", {"architecture": architecture, "recipe": recipe, "weights": weights})


def load_weights(model: nn.Module, weights: dict[str, Tensor], source: Path, *, assign: bool = False) -> None:
    """Load weights into a model, or refuse before touching it."""
    own = model.state_dict()
    if weights.keys() != own.keys():  # Wrappers for compiling and for several devices add to the names.
        names = {_WRAPPERS.sub("", name): name for name in own}
        weights = {names.get(_WRAPPERS.sub("", name), name): value for name, value in weights.items()}
    expected, stored = ({k: getattr(v, "shape", ()) for k, v in state.items()} for state in (own, weights))
    for name in expected | stored:
        if expected.get(name) != stored.get(name):
            here, there = (f"of shape {tuple(side[name])}" if name in side else "absent" for side in (expected, stored))
            raise ValueError(f"{source} is for another architecture: {name!r} is {there} there, and {here} here.")
    own.update(weights)  # It carries the layers' versions, which the files do not.
    model.load_state_dict(own, assign=assign)


def write_tree(path: Path, kind: str, tree: Tree) -> None:
    """Write a tree, whole or not at all."""
    tensors: dict[str, Tensor] = {}
    layout = json.dumps(_encode(tree, tensors, ""))
    header = {"format": f"saddlecast-{kind}", "version": str(_VERSIONS.get(kind, 1)), "tree": layout}
    with replacing(path) as scratch:
        scratch.write_bytes(save(tensors, header | {"sha256": _checksum(layout, tensors)}))


def read_tree(path: Path, kind: str) -> Tree:
    """Read what `write_tree` wrote, refusing any other file and any that has changed since."""
    try:
        with safe_open(path, framework="pt") as file:
            header = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged, or is not a saddlecast {kind} file: {error}.") from None
    if header.get("format") != f"saddlecast-{kind}":
        raise ValueError(f"{path} is not a saddlecast {kind} file.")
    version = header.get("version", "")
    check_version(path, kind, int(version) if version.isdecimal() else version, _VERSIONS.get(kind, 1))
    if header.get("sha256") != _checksum(header.get("tree", ""), tensors):
        raise ValueError(f"{path} is damaged: its content does not match its checksum.")
    return _decode(json.loads(header["tree"]), tensors)


def _encode(value: object, tensors: dict[str, Tensor], name: str) -> object:
    """The value as JSON can hold it. Tensors are moved to `tensors`, and named by their place in the tree."""
    if isinstance(value, Tensor):
        while name in tensors:
            name += "'"
        tensors[name] = value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        return {"tensor": name}
    if isinstance(value, dict):
        return {"dict": [[key, _encode(item, tensors, f"{name}/{key}".lstrip("/"))] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        items = [_encode(item, tensors, f"{name}/{index}") for index, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, int | float | str):
        return value
    raise TypeError(f"{name} is a {type(value).__name__}, which cannot be stored without pickling it.")


def _decode(value: object, tensors: dict[str, Tensor]) -> Any:
    match value:
        case {"tensor": name}:
            return tensors[name]
        case {"dict": pairs}:
            return {key: _decode(item, tensors) for key, item in pairs}
        case {"tuple": items}:
            return tuple(_decode(item, tensors) for item in items)
        case list():
            return [_decode(item, tensors) for item in value]
    return value


def _checksum(layout: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(layout.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
