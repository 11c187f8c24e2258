"""A Gaussian class's targets, as a few cases in each of which the target is fixed and the score is normal."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from saddlecast._core.checks import Array
from saddlecast._kernels.jit import kernel
from saddlecast.losses import ScoreLaw, Supervision, target_of

_HERMITE_NODES = 32
_NOISE_NODES = 9
# The grid on which a link's labels are counted.
_STRIPS = 120
_POINTS_IN_A_STRIP = 8
_NOISE_POINTS = 101
_MOST_LABELS = 8


@dataclass(frozen=True, eq=False)
class TargetLaw:
    """In each case the score is anchor + (error's mean) + (error's loading)·z + (what z leaves of the error).

    The error is the score less the teacher's, and z is the teacher's score in its own standard deviations.
    """

    probabilities: Array
    targets: Array
    z: Array
    anchors: Array
    teacher_std: float = 0.0
    """Zero if there is only one case."""
    noise_variance: float = 0.0
    """Noise that is simply added counts as part of the teacher's score."""

    def split(self, law: ScoreLaw) -> tuple[float, float]:
        """The error's loading on z, and the variance that is left."""
        loading = (law.covariance - self.noise_variance) / self.teacher_std if self.teacher_std else 0.0
        return loading, max(law.error_variance + self.noise_variance - loading**2, 0.0)


def target_law(supervision: Supervision, label: float, teacher_mean: float, teacher_variance: float) -> TargetLaw:
    """The cases of a class with a hard label, or else with targets from the teacher."""
    noise_variance = supervision.noise_std**2
    if not supervision.integral_address:  # A hard label, or a loss of the residual, for which any target will do.
        return TargetLaw(np.ones(1), np.array([label]), np.zeros(1), np.zeros(1), noise_variance=noise_variance)
    if supervision.link_address:
        return _through_link(supervision, teacher_mean, np.sqrt(teacher_variance))
    z, probabilities = _hermite(_HERMITE_NODES)
    std = np.sqrt(teacher_variance + noise_variance)
    targets = teacher_mean + std * z
    return TargetLaw(probabilities, targets, z, targets, std, noise_variance)


def _through_link(supervision: Supervision, mean: float, std: float) -> TargetLaw:
    """A link to a few labels jumps, so they are counted in strips of z. Any other link is taken to be smooth."""
    z, of_z = _uniform(_STRIPS * _POINTS_IN_A_STRIP)
    noises, of_noise = _uniform(_NOISE_POINTS if supervision.noise_std else 1)
    targets = _on_grid(supervision, mean + std * z, noises)
    labels = np.unique(targets)
    if labels.size <= _MOST_LABELS:
        joint = (of_z * ((targets == labels[:, None, None]) @ of_noise)).reshape(labels.size, _STRIPS, -1)
        probabilities = joint.sum(axis=2)
        z = (joint * z.reshape(_STRIPS, -1)).sum(axis=2) / np.maximum(probabilities, 1e-300)
        targets = labels[:, None]
    else:
        z, of_z = _uniform(_STRIPS // 2)
        noises, of_noise = _hermite(_NOISE_NODES if supervision.noise_std else 1)
        targets = _on_grid(supervision, mean + std * z, noises)
        probabilities = np.outer(of_z, of_noise)
        z = z[:, None]
    likely = probabilities > 1e-9
    z, targets = (np.broadcast_to(one, likely.shape)[likely] for one in (z, targets))
    return TargetLaw(probabilities[likely], targets, z, mean + std * z, std)


def _hermite(size: int) -> tuple[Array, Array]:
    nodes, weights = hermegauss(size)
    return nodes, weights / weights.sum()


def _uniform(size: int) -> tuple[Array, Array]:
    """The midpoint rule for a standard normal, within six standard deviations."""
    nodes = 12 * (np.arange(size) + 0.5) / size - 6
    weights = np.exp(-0.5 * nodes**2)
    return nodes, weights / weights.sum()


def _on_grid(supervision: Supervision, scores: Array, noises: Array) -> Array:
    """The target for each score and each standard normal noise."""
    pairs = np.repeat(scores, noises.size), np.tile(supervision.noise_std * noises, scores.size)
    return linked_targets(supervision.link_address, *pairs).reshape(scores.size, noises.size)


@kernel
def linked_targets(link_address: int, scores: Array, noises: Array) -> Array:
    """The target for each of the teacher's scores, with its own noise."""
    targets = np.empty(scores.size)
    for i in range(scores.size):
        targets[i] = target_of(link_address, scores[i], noises[i])
    return targets
