"""Which arithmetic PyTorch will run a graph with, under its present settings."""

import os

import torch

from saddlecast.torch._verification.graph.affine import Convolution, Filter
from saddlecast.torch._verification.graph.graph import Graph
from saddlecast.torch._verification.graph.operation import UnsupportedOperationError
from saddlecast.torch._verification.graph.rounding import Arithmetic

# The relative error of a float32 factor that is cut short to each format.
_FACTOR_ROUNDOFF = {"tf32": 2.0**-10, "bf16": 2.0**-7}
_OLD_NAMES = {"highest": "ieee", "high": "tf32", "medium": "bf16"}
# These add up products. Winograd's method and the FFT first transform whole tiles, and so err in other ways.
_PLAIN_SUMS = ("Slow", "Mkldnn", "CudaDepthwise", "Empty")
_UNNAMED = "???"  # As PyTorch calls oneDNN's transposed convolution, which is a plain sum too.
_REMEDIES = {
    "NnpackSpatial": "Call torch.backends.nnpack.set_flags(False), or leave torch.backends.mkldnn.enabled on",
    "Cudnn": "Set torch.backends.cudnn.enabled = False",
    "CudnnTranspose": "Set torch.backends.cudnn.enabled = False",
}
_BATCH_SIZES = (1, 64)  # PyTorch picks one kernel for small batches, and another for large ones.


class AcceleratorKernelError(UnsupportedOperationError):
    """A GPU would run the model's convolutions in a way that no allowance covers. A CPU may not."""


def arithmetic_of(graph: Graph, dtype: torch.dtype, device: torch.device) -> Arithmetic:
    """The arithmetic of a model of this type on this device, if the allowances for rounding can cover it."""
    if torch.finfo(dtype).bits < 32:
        raise UnsupportedOperationError(f"Rounding in {dtype} is too coarse for a proof. Certify model.float().")
    if dtype == torch.float32 and torch.is_autocast_enabled(device.type):
        raise UnsupportedOperationError(
            "Rounding under autocast is too coarse for a proof. Certify the model, and run it, outside torch.autocast."
        )
    for node in graph.nodes.values():
        if isinstance(node.operation, Convolution | Filter):
            _require_plain_sums(node.operation, dtype, device)
    if dtype == torch.float64:
        return Arithmetic(dtype)
    matmul = _factor_roundoff(device, "matmul")
    convolution = 0.0 if device.type == "cuda" else _factor_roundoff(device, "conv")
    return Arithmetic(dtype, matmul, max(matmul, convolution))  # A convolution may run as a matrix product.


def _factor_roundoff(device: torch.device, operation: str) -> float:
    backend = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    if hasattr(torch.backends, "fp32_precision"):  # From PyTorch 2.9.
        formats = [getattr(backend, operation).fp32_precision]
    else:
        formats = [_OLD_NAMES[torch.get_float32_matmul_precision()]]
    if device.type == "cuda":
        if "1" in map(os.environ.get, ("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "NVIDIA_TF32_OVERRIDE")):
            formats.append("tf32")
    elif any(
        os.environ.get(f"{name}_DEFAULT_FPMATH_MODE", "strict").lower() != "strict" for name in ("ONEDNN", "DNNL")
    ):
        formats.append("bf16")
    return max(_FACTOR_ROUNDOFF.get(name, 0.0) for name in formats)


def _require_plain_sums(layer: Convolution | Filter, dtype: torch.dtype, device: torch.device) -> None:
    layer = layer.as_filter() if isinstance(layer, Convolution) else layer
    weight = torch.empty(layer.weight.shape, dtype=dtype, device=device)
    transposed = layer.geometry.transposed
    for rows in _BATCH_SIZES:
        batch = torch.empty(rows, *layer.shape[1:], dtype=dtype, device=device)
        backend = torch._C._select_conv_backend(batch, weight, None, *layer.geometry).name
        if not backend.startswith(_PLAIN_SUMS) and not (backend == _UNNAMED and device.type == "cpu" and transposed):
            remedy = _REMEDIES.get(backend, "Use model.cpu().double()")
            error = UnsupportedOperationError if device.type == "cpu" else AcceleratorKernelError
            raise error(
                f"PyTorch would run this model's convolutions with {backend}, which may use Winograd's method or the "
                f"FFT. No proof here covers their rounding. {remedy}, both to certify the model and to run it."
            )
