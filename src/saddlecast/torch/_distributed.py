"""`torch.distributed` collectives that also work in a single process, with no process group."""

import atexit
import os
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

_Value = TypeVar("_Value")


def rank() -> int:
    """This process's rank. Rank 0 reads and writes the files."""
    return distributed.get_rank() if world_size() > 1 else 0


def world_size() -> int:
    """The number of processes."""
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def resolve_device(name: str) -> torch.device:
    """The device of this name. `"auto"` is an accelerator if there is one, and each local process takes its own GPU."""
    if name == "auto":
        mps = torch.backends.mps.is_available() and not _is_launched()
        name = "cuda" if torch.cuda.is_available() else "mps" if mps else "cpu"
    if name == "cuda":
        name = f"cuda:{os.environ.get('LOCAL_RANK', '0')}"
    try:
        torch.zeros(1, device=name).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"The device {name!r} cannot be used: {str(error).splitlines()[0]}") from None
    return torch.device(name)


def join_group(device: torch.device) -> None:
    """Join the group that `torchrun` describes in the environment, unless this process already has.

    It stays joined until it exits: a second group would find the addresses of the first in the launcher's store.
    """
    if device.type == "mps" and (_is_launched() or world_size() > 1):
        raise ValueError("PyTorch cannot share MPS tensors between processes. Use one process, or the device 'cpu'.")
    if device.type == "cuda" and (_is_launched() or world_size() > 1):
        torch.cuda.set_device(device)  # NCCL sends objects from the current GPU, also in a group that the user made.
    if _is_launched() and not distributed.is_initialized():
        distributed.init_process_group("nccl" if device.type == "cuda" and distributed.is_nccl_available() else "gloo")
        atexit.register(lambda: distributed.is_initialized() and distributed.destroy_process_group())


def _is_launched() -> bool:
    return int(os.environ.get("WORLD_SIZE", "1")) > 1


def all_gather(value: _Value) -> list[_Value]:
    """Every process's value, in the order of their ranks."""
    if world_size() == 1:
        return [value]
    values: list[Any] = [None] * world_size()
    distributed.all_gather_object(values, value)
    return values


def mean(value: float) -> float:
    """The mean of a number over the processes."""
    return sum(all_gather(value)) / world_size()


def from_rank_zero(compute: Callable[[], _Value]) -> _Value:
    """What rank 0 computes. If it refuses its input, every process raises, and none is left waiting."""
    if world_size() == 1:
        return compute()
    message: list[Any] = [None]
    if rank() == 0:
        try:
            message = [compute()]
        except (OSError, ValueError) as error:
            message = [error]
    distributed.broadcast_object_list(message, src=0)
    (outcome,) = message
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def broadcast_tensors(tensors: Iterable[Tensor]) -> None:
    """Give every process rank 0's weights or batch-norm statistics, so that all attack and save the same model."""
    if world_size() > 1:
        for tensor in tensors:
            distributed.broadcast(tensor.detach(), src=0)


def average_gradients(model: nn.Module) -> None:
    """Replace each gradient by its mean over the processes. A parameter that none of them used keeps no gradient.

    DistributedDataParallel would overlap this with the backward pass, which is a small part of a robust step. It could
    not follow a pass on intervals through a model with unused parameters.
    """
    if world_size() == 1:
        return
    weights = list(model.parameters())
    pending = []
    for weight, *used in zip(weights, *all_gather([weight.grad is not None for weight in weights]), strict=True):
        if any(used):
            weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad.div_(world_size())
            pending.append(distributed.all_reduce(weight.grad, async_op=True))
    for reduction in pending:
        reduction.wait()
