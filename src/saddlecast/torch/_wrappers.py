"""The wrappers that PyTorch puts around a model: for several devices, for compiling and for export."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.parallel import DataParallel, DistributedDataParallel


def layers_of(model: nn.Module) -> list[nn.Module]:
    """The model, and then what is inside each of its wrappers in turn."""
    if not isinstance(model, nn.Module):
        advice = " Pass its module()." if isinstance(model, torch.export.ExportedProgram) else ""
        raise TypeError(f"model must be a torch.nn.Module that returns logits, not {type(model).__name__}.{advice}")
    is_parallel = isinstance(model, DistributedDataParallel | DataParallel)
    inner = getattr(model, "module" if is_parallel else "_orig_mod", None)  # The latter is from torch.compile.
    return [model] if inner is None else [model, *layers_of(inner)]


def unwrapped(model: nn.Module) -> nn.Module:
    """The user's own module, whose weights have the names under which they are stored."""
    return layers_of(model)[-1]


def local(model: nn.Module) -> nn.Module:
    """What is inside DistributedDataParallel, whose every forward pass would wait for the other processes."""
    return next((layer.module for layer in layers_of(model) if isinstance(layer, DistributedDataParallel)), model)


def cpu_copy(model: nn.Module) -> nn.Module:
    """A copy of the user's own module on the CPU."""
    # Pruning and the older weight norm keep a computed weight in an attribute, and `deepcopy` refuses those.
    tensors = (value for module in model.modules() for value in vars(module).values() if isinstance(value, Tensor))
    copies = {id(tensor): tensor.detach().to("cpu", copy=True) for tensor in tensors}
    return copy.deepcopy(unwrapped(model), copies).cpu()


def set_mode(model: nn.Module, *, training: bool) -> None:
    """Call `train`, except on an exported module, which keeps the mode that it was exported in and refuses the call."""
    try:
        model.train(training)
    except NotImplementedError:
        model.training = training
        for child in model.children():
            set_mode(child, training=training)


def fixed_batch_size(model: nn.Module) -> int | None:
    """The only batch size that an exported module takes, unless it was exported with a dynamic one."""
    for module in model.modules():
        if isinstance(module, torch.fx.GraphModule):
            example = next((node.meta.get("val") for node in module.graph.nodes if node.op == "placeholder"), None)
            if isinstance(example, torch.Tensor) and example.ndim and isinstance(example.shape[0], int):
                return example.shape[0]
    return None
