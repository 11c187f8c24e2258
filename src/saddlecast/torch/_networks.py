"""The built-in networks, their initialisation, and normalisation as a layer."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from saddlecast._core.checks import count, finite_array, real

Shape = Sequence[int]


class Normalize(nn.Module):
    """Subtract a mean and divide by a standard deviation, for each channel.

    As a model's first layer, it lets the images and the radius keep the units of raw pixels.

    Examples:
        >>> Normalize(mean=[0.5], std=[0.25])(torch.ones(1, 1, 1, 1)).item()
        2.0
    """

    mean: Tensor
    std: Tensor

    def __init__(self, *, mean: float | Sequence[float], std: float | Sequence[float]) -> None:
        super().__init__()
        for name, value in (("mean", mean), ("std", std)):
            self.register_buffer(name, torch.tensor(finite_array(name, value, ndim=(0, 1))).float().reshape(-1))
        if any(value <= 0 for value in finite_array("std", std).flat):
            raise ValueError(f"std must be above 0, not {std}.")

    def forward(self, images: Tensor) -> Tensor:
        shape = (-1,) + (1,) * (images.ndim - 2)
        return (images - self.mean.view(shape)) / self.std.view(shape)


class _Network(nn.Sequential):
    """A network that can be built again from its name, the shape of an image and the number of classes."""

    name: str

    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__()
        if len(shape) != 3:
            raise ValueError(f"shape must be (channels, height, width), not {tuple(shape)}.")
        self.shape = tuple(count("Each entry of shape", side) for side in shape)
        self.classes = count("classes", classes, low=2)

    def __getitem__(self, index: int | slice) -> nn.Module:  # type: ignore[override]
        layers = list(self)
        return nn.Sequential(*layers[index]) if isinstance(index, slice) else layers[index]


class ConvNet(_Network):
    """Zhang and others' (2020) MNIST network: 5×5 convolutions of 20 and 50 channels, pooled, then 800 → 500 → 10.

    It can express just what theirs can, but trains faster. Pooling comes before each ReLU, which saves three
    quarters of the ReLU's work. Pixels are centred first, so the filters start out as thresholds at mid-grey, which
    is what a network needs to ignore a bounded attack on black and white.

    Args:
        shape: An image's channels, height and width. The sides must be 16 or more.
        classes: The number of logits.
    """

    name = "convnet"

    def __init__(self, shape: Shape = (1, 28, 28), classes: int = 10) -> None:
        super().__init__(shape, classes)
        channels, height, width = self.shape
        if min(height, width) < 16:
            raise ValueError(f"The convnet needs images of 16×16 or more, not {height}×{width}. Use the resnet.")
        features = 50 * ((height - 12) // 4) * ((width - 12) // 4)
        self.extend([Normalize(mean=0.5, std=0.2), nn.Conv2d(channels, 20, 5), nn.MaxPool2d(2), nn.ReLU()])
        self.extend([nn.Conv2d(20, 50, 5), nn.MaxPool2d(2), nn.ReLU()])
        self.extend([nn.Flatten(), nn.Linear(features, 500), nn.ReLU(), nn.Linear(500, classes)])


class ResNet(_Network):
    """A small pre-activation residual network: three blocks of 32, 64 and 128 channels, for images of any size.

    Args:
        shape: An image's channels, height and width.
        classes: The number of logits.
    """

    name = "resnet"

    def __init__(self, shape: Shape = (3, 32, 32), classes: int = 10) -> None:
        super().__init__(shape, classes)
        self.extend([Normalize(mean=0.5, std=0.25), nn.Conv2d(self.shape[0], 32, 3, padding=1, bias=False)])
        self.extend([_Block(32, 32, stride=1), _Block(32, 64, stride=2), _Block(64, 128, stride=2)])
        self.extend([nn.BatchNorm2d(128), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, classes)])


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, *, stride: int) -> None:
        super().__init__()
        self.shortcut = nn.Identity() if stride == 1 else nn.Conv2d(inputs, outputs, 1, stride, bias=False)
        self.residual = nn.Sequential(
            nn.BatchNorm2d(inputs),
            nn.ReLU(inplace=True),
            nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
            nn.Conv2d(outputs, outputs, 3, padding=1, bias=False),
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.shortcut(features) + self.residual(features)


class StridedNet(_Network):
    """The network of the recipe `fast`: few operations, each of which a CPU does well.

    4×4 convolutions of stride 2 halve the image until no side is above 7. The first has 16 channels for grey images
    and 32 for others, and each later one twice as many, up to 256. A dense layer follows. Every hidden layer has a
    batch norm. Grey images get ReLUs, 128 dense units, and weights that start as `sparse_init` leaves them. Others get
    SiLUs, 256 units, and a 3×3 convolution before the last halving. These choices are tuned on MNIST and CIFAR-10.

    Args:
        shape: An image's channels, height and width.
        classes: The number of logits.
    """

    name = "stridednet"

    def __init__(self, shape: Shape = (1, 28, 28), classes: int = 10) -> None:
        super().__init__(shape, classes)
        self.append(Normalize(mean=0.5, std=0.25))
        if self.shape[0] == 1:
            sparse_init(self.extend(_strided_layers(self.shape, classes, nn.ReLU, units=128)))
        else:
            self.extend(_strided_layers(self.shape, classes, nn.SiLU, units=256, deeper=True))


class IntervalNet(_Network):
    """The network of the recipe `certified`: tanh(80·ε·(x − ½)), and then strided convolutions as in `StridedNet`.

    That first layer is nearly linear for a small ε. For a large one it flattens the pixels near black and white, which
    narrows their intervals. Its factor and the 512 dense units are tuned on MNIST. The activations are ReLUs, and the
    weights start as `sparse_init` leaves them.

    Args:
        shape: An image's channels, height and width.
        classes: The number of logits.
        radius: The ε that it will be trained for, with pixels in [0, 1].
    """

    name = "intervalnet"

    def __init__(self, shape: Shape = (1, 28, 28), classes: int = 10, *, radius: float = 0.3) -> None:
        super().__init__(shape, classes)
        self.extend([Normalize(mean=0.5, std=1 / max(1, 80 * real("radius", radius, low=0))), nn.Tanh()])
        sparse_init(self.extend(_strided_layers(self.shape, classes, nn.ReLU, units=512)))


def _strided_layers(
    shape: Shape, classes: int, activation: type[nn.ReLU | nn.SiLU], *, units: int, deeper: bool = False
) -> nn.Sequential:
    def convolution(inputs: int, outputs: int, size: int, stride: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, size, stride, 1, bias=False), nn.BatchNorm2d(outputs), activation(True)]

    channels, height, width = shape
    filters = 16 if channels == 1 else 32
    layers = nn.Sequential()
    while max(height, width) > 7 and min(height, width) > 1:
        if deeper and layers and max(height, width) // 2 <= 7:
            layers.extend(convolution(channels, channels, 3, 1))
        layers.extend(convolution(channels, filters, 4, 2))
        channels = filters
        filters = min(2 * filters, 256)
        height, width = height // 2, width // 2
    layers.extend([_FlattenChannelsLast(), nn.Linear(channels * height * width, units, bias=False)])
    layers.extend([nn.BatchNorm1d(units), activation(True), nn.Linear(units, classes)])
    return layers.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


class _FlattenChannelsLast(nn.Module):
    """Flattens in the order of memory, so that gradients too keep the layout that is fast on a CPU."""

    def forward(self, features: Tensor) -> Tensor:
        return features.permute(0, 2, 3, 1).flatten(1)


@torch.no_grad()
def sparse_init(model: nn.Module) -> nn.Module:
    """Start each hidden unit or filter with one random weight of ±1 and no others, and return the model.

    Intervals then keep their width from layer to layer, where the usual initialisation multiplies it by about √fan-in.
    That helps `method="ibp"` on a deep network in a short run.
    Frozen layers and the last layer are left alone.
    """
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d)]
    for weight in (layer.weight for layer in layers[:-1] if layer.weight.requires_grad):
        units, fan_in = len(weight), weight[0].numel()
        signs = 2.0 * torch.randint(2, (units, 1)) - 1
        weight.copy_(torch.zeros(units, fan_in).scatter(1, torch.randint(fan_in, (units, 1)), signs).view(weight.shape))
    return model


NETWORKS: dict[str, type[_Network]] = {kind.name: kind for kind in (StridedNet, IntervalNet, ConvNet, ResNet)}


def new_network(name: str | None, shape: Shape, classes: int, *, seed: int, radius: float = 0.3) -> _Network:
    """An untrained network. With no name, the convnet for grey images that are large enough, and else the resnet."""
    usual = ConvNet if shape[0] == 1 and min(shape[1:]) >= 16 else ResNet
    kind = NETWORKS[name] if name else usual
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        return IntervalNet(shape, classes, radius=radius) if kind is IntervalNet else kind(shape, classes)
