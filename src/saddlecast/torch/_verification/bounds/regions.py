"""Sets of inputs, one for each row of a batch, over which a linear function is minimised."""

from dataclasses import dataclass

import torch
from torch import Tensor

from saddlecast.torch._norms import NORMS
from saddlecast.torch._threat import ThreatModel
from saddlecast.torch._verification.graph.forms import Forms
from saddlecast.torch._verification.graph.interval import Interval
from saddlecast.torch._verification.graph.operation import Rows

_MULTIPLIER_STEPS = 2  # Heuristic: a third step towards the ball's multiplier proves no more rows.


@dataclass(frozen=True, eq=False)
class Box:
    """Every point of an interval, which has shape (rows, entries)."""

    hull: Interval

    def __len__(self) -> int:
        return len(self.hull.lower)

    def __getitem__(self, rows: Rows) -> "Box":
        return Box(self.hull[rows])

    def float(self) -> "Box":
        return Box(self.hull.map(Tensor.float))

    def least(self, forms: Forms) -> Tensor:
        """A lower bound on each form: a·c − |a|·r."""
        return forms.at(self.hull.centre) - forms.abs().at(self.hull.radius)

    def minimisers(self, forms: Forms) -> Tensor:
        """For each form, a point of the region where it is least, or nearly so."""
        return self.hull.centre[:, None] - forms.dense().sign() * self.hull.radius[:, None]


@dataclass(frozen=True, eq=False)
class Ball(Box):
    """The points x + ε∘v with ‖v‖₂ ≤ 1 that lie in the hull. Both x and ε have shape (rows, entries)."""

    centre: Tensor
    radii: Tensor

    def __getitem__(self, rows: Rows) -> "Ball":
        return Ball(self.hull[rows], self.centre[rows], self.radii[rows])

    def float(self) -> "Ball":
        return Ball(self.hull.map(Tensor.float), self.centre.float(), self.radii.float())

    def least(self, forms: Forms) -> Tensor:
        """For any split a = b + (a − b), the least of b over the ball plus the least of a − b over the hull."""
        on_ball = forms.like(self._ball_share(forms))
        length = torch.linalg.vector_norm(on_ball.coefficients * forms.pick(self.radii), dim=2)
        on_hull = forms.like(forms.coefficients - on_ball.coefficients)
        return on_ball.at(self.centre) - length + super().least(on_hull)

    def minimisers(self, forms: Forms) -> Tensor:
        radii = self.radii[:, None]
        direction = torch.nn.functional.normalize(self._ball_share(Forms(forms.dense())) * radii, dim=2)
        return (self.centre[:, None] - radii * direction).clamp(self.hull.lower[:, None], self.hull.upper[:, None])

    def _ball_share(self, forms: Forms) -> Tensor:
        """The best b is a, clipped where the step −ε²∘a/λ would leave the hull. The multiplier λ is ‖ε∘b‖."""
        squares = self.radii.square().clamp(min=torch.finfo(self.radii.dtype).tiny ** 0.5)
        lowest = forms.pick((self.centre - self.hull.upper).clamp(max=0) / squares)
        highest = forms.pick((self.centre - self.hull.lower).clamp(min=0) / squares)
        radii = forms.pick(self.radii)
        share = forms.coefficients
        for _ in range(_MULTIPLIER_STEPS):
            multiplier = torch.linalg.vector_norm(share.detach() * radii, dim=2, keepdim=True)
            share = forms.coefficients.clamp(multiplier * lowest, multiplier * highest)
        return share


def hull_of(threat: ThreatModel, images: Tensor) -> Interval:
    """The smallest box about all that an attack on each image can reach."""
    radius = threat.radius * threat.scales_for(images)
    limits = threat.limits_for(images)
    return Interval((images - radius).clamp(*limits), (images + radius).clamp(*limits))


def region_of(threat: ThreatModel, images: Tensor) -> Box:
    """All that an attack on each image can reach."""
    hull = hull_of(threat, images).map(lambda end: end.flatten(1))
    if NORMS[threat.norm].per_pixel:
        return Box(hull)
    radii = threat.radius * threat.scales_for(images) * torch.ones_like(images)
    return Ball(hull, images.flatten(1), radii.flatten(1))
