"""The processes that train together. With only one, every function here does nothing."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import distributed, nn

_Value = TypeVar("_Value")


def is_joined() -> bool:
    """Whether this process belongs to a process group."""
    return distributed.is_available() and distributed.is_initialized()


def rank() -> int:
    """This process's number. The first one reads and writes the files."""
    return distributed.get_rank() if is_joined() else 0


def size() -> int:
    """The number of processes."""
    return distributed.get_world_size() if is_joined() else 1


def chosen_device(name: str) -> torch.device:
    """The device of this name. `"auto"` is an accelerator if there is one, and each local process takes its own GPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    if name == "cuda":
        name = f"cuda:{os.environ.get('LOCAL_RANK', '0')}"
    try:
        torch.zeros(1, device=name).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"The device {name!r} cannot be used: {str(error).splitlines()[0]}") from None
    return torch.device(name)


@contextmanager
def joined(device: torch.device) -> Iterator[None]:
    """Join the group that `torchrun` describes in the environment, unless the caller already has."""
    if is_joined() or int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" and distributed.is_nccl_available() else "gloo")
    try:
        yield
        distributed.barrier()
    finally:
        distributed.destroy_process_group()


@contextmanager
def quiet_strides() -> Iterator[None]:
    """Drop a false alarm of DistributedDataParallel's, about the stride of an axis of length 1 in a convolution."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
        yield


def gathered(value: _Value) -> list[_Value]:
    """Every process's value, in the order of their ranks."""
    if size() == 1:
        return [value]
    values: list[Any] = [None] * size()
    distributed.all_gather_object(values, value)
    return values


def from_first(value: _Value) -> _Value:
    """The first process's value."""
    values = [value]
    if size() > 1:
        distributed.broadcast_object_list(values, src=0)
    return values[0]


def share_buffers(model: nn.Module) -> None:
    """Give every process the first one's batch-norm statistics, so that all attack and save the same model."""
    if size() > 1:
        for buffer in model.buffers():
            distributed.broadcast(buffer, src=0)
