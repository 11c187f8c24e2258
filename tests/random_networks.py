"""Layers of every kind that the bounds cover, small networks of them, and their exact margins."""

import numpy as np
import torch
from scipy.optimize import Bounds, LinearConstraint, milp
from torch import nn
from torch.nn import functional as F

from saddlecast.torch import Normalize


class Function(nn.Module):
    """A model written as a function of its input and of some layers."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def margins(logits, labels):
    return logits.gather(1, labels[:, None])[:, 0] - logits.scatter(1, labels[:, None], -torch.inf).amax(1)


def batch_norm():
    layer = nn.BatchNorm2d(4)
    for tensor in (layer.weight, layer.bias, layer.running_mean):
        nn.init.normal_(tensor)
    layer.running_var.uniform_(0.5, 2)
    return layer


def residual_in_place(x, convolution):
    out = convolution(x)
    out += x
    out *= -0.5
    return out.relu_()


ACTIVATIONS = [
    nn.ReLU,
    lambda: Function(lambda x: F.relu6(2 * x, inplace=True) / 2),
    nn.Tanh,
    nn.Sigmoid,
    nn.ELU,
    nn.SELU,
    nn.CELU,
    nn.GELU,
    nn.SiLU,
    nn.Mish,
    nn.Hardswish,
]
ACTIVATIONS += [nn.Hardtanh, nn.Hardsigmoid, nn.Softplus, nn.LogSigmoid, lambda: nn.LeakyReLU(-0.4)]
ACTIVATIONS += [
    lambda: nn.PReLU(init=-0.3),
    lambda: nn.GELU("tanh"),
    lambda: nn.Softplus(2, 1),
    lambda: Function(torch.abs),
    lambda: Function(torch.erf),
]
BLOCKS = [
    *ACTIVATIONS,
    batch_norm,
    nn.Dropout,
    lambda: nn.Conv2d(4, 4, 3, padding=1, groups=2, padding_mode="reflect"),
    lambda: nn.ConvTranspose2d(4, 4, 3, padding=1),
    lambda: nn.MaxPool2d(3, 1, 1),
    lambda: nn.AvgPool2d(3, 1, 1),
    lambda: Normalize(mean=[0.1, 0.2, 0.3, 0.4], std=0.5),
    lambda: Function(residual_in_place, nn.Conv2d(4, 4, 1)),
    lambda: Function(lambda x: x * x.mean((2, 3), keepdim=True).sigmoid() - x.amax(1, keepdim=True) / -3),
    lambda: Function(lambda x: torch.cat([1 - x[:, 2:], -x.chunk(2, 1)[0].transpose(2, 3)], dim=1)),
    lambda: Function(lambda x: F.pad(F.adaptive_avg_pool2d(x, 2), (1, 1, 1, 1), value=0.3).clamp(max=0.4)),
    lambda: Function(lambda x, layer: torch.sub(x @ layer.weight, x.to(layer.weight.dtype), alpha=2), nn.Linear(4, 4)),
]
BLOCKS += [
    lambda: nn.Conv2d(4, 4, 3, padding="same"),
    lambda: nn.Conv2d(4, 4, (3, 1), padding=(2, 0), dilation=2, groups=4),
    lambda: nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 4, 3, padding=1), nn.MaxPool1d(3, 1, 1), nn.Unflatten(2, (4, 4))),
    lambda: nn.Sequential(nn.MaxPool2d(3, 2, ceil_mode=True), nn.ConvTranspose2d(4, 4, 2, 2)),
    lambda: nn.Sequential(nn.AdaptiveMaxPool2d((3, None)), nn.ZeroPad2d((-1, 1, 0, 1))),
    lambda: nn.Sequential(nn.PixelUnshuffle(2), nn.Conv2d(16, 16, 1), nn.PixelShuffle(2)),
    lambda: nn.PReLU(4, init=1.7),
    lambda: Function(lambda x: torch.stack([x, x.flip(2).relu()]).mean(0) - x.amin(3, keepdim=True)),
    lambda: Function(lambda x, layer: layer(x.reshape(-1, 4)).tanh().view(x.shape), nn.Linear(4, 4)),
    lambda: Function(lambda x, layer: layer.weight @ x.clamp(min=layer.bias), nn.Linear(4, 4)),
    lambda: Function(lambda x: torch.cat([x.new_ones(len(x), 1, 4, 4), x[:, 1:] ** 2], 1).clamp(max=1).exp()),
    lambda: Function(lambda x: F.softsign(x) * x.roll(1, 1) + torch.ones(4).to(x)),
    lambda: Function(lambda x: torch.maximum(x.mT, 1 - x) - x.min(1, keepdim=True).values.expand_as(x).cpu()),
    lambda: Function(lambda x: torch.min(x, torch.tensor(0.4)) + torch.max(x, dim=2)[0][..., None]),
    lambda: Function(lambda x: torch.hstack([x[:, :1].tile(2, 1, 1), x.mean(axis=1, keepdims=True), x[:, :1]])),
    lambda: Function(lambda x, f: torch.addmm(f.bias, (f.weight @ x.flatten(1).T).T, f.weight), nn.Linear(64, 64)),
    lambda: Function(lambda x, f: (x.swapaxes(1, 3) @ f.bias).repeat_interleave(4, 1), nn.Linear(4, 4)),
]


class DenseResidual(nn.Module):
    """A random graph of ReLUs, in which each layer reads the input and some of the layers before it."""

    def __init__(self, inputs, widths, classes):
        super().__init__()
        sizes = [inputs, *widths]
        self.layers = nn.ModuleList(nn.Linear(sum(sizes[: k + 1]), n) for k, n in enumerate([*widths, classes]))
        with torch.no_grad():
            for k, layer in enumerate(self.layers):
                layer.weight.normal_(0, 1.5 / sizes[k] ** 0.5)
                for skipped in layer.weight.split(sizes[: k + 1], dim=1)[:-1]:
                    skipped *= 0.5 * torch.randint(2, ())

    def forward(self, x):
        for layer in self.layers[:-1]:
            x = torch.cat([x, layer(x).relu()], dim=1)
        return self.layers[-1](x)

    def least_margin(self, lower, upper, label):
        """The exact least margin over a box, by a mixed-integer program with a switch for each ReLU."""
        layers = [[each.detach().double().numpy() for each in layer.parameters()] for layer in self.layers]
        values = layers[-1][0].shape[1]
        size = 2 * values - len(lower)  # The values, and then the switches.
        low, high, constraints = list(lower), list(upper), []
        for weight, bias in layers[:-1]:
            for row, shift in zip(weight, bias, strict=True):
                ends = row * np.array([low, high])[:, : len(row)]
                least, most = min(0, ends.min(0).sum() + shift), max(0, ends.max(0).sum() + shift)
                unit, switch = np.eye(size)[[len(low), values + len(low) - len(lower)]]
                excess = unit - np.pad(row, (0, size - len(row)))
                constraints.append(LinearConstraint(excess, lb=shift))
                constraints.append(LinearConstraint(excess - least * switch, ub=shift - least))
                constraints.append(LinearConstraint(unit - most * switch, ub=0))
                low.append(0)
                high.append(most)
        box = Bounds(np.pad(low, (0, size - values)), np.pad(high, (0, size - values), constant_values=1))
        options = {"integrality": np.arange(size) >= values, "options": {"mip_rel_gap": 0}}
        weight, bias = layers[-1]
        return min(
            milp(np.pad(row, (0, size - values)), constraints=constraints, bounds=box, **options).fun + shift
            for row, shift in zip(
                np.delete(weight[label] - weight, label, 0), np.delete(bias[label] - bias, label), strict=True
            )
        )
