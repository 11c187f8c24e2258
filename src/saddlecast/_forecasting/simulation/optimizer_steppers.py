"""Any optimizer on any attack. The norm and the step sizes are reached by address, so one kernel serves them all."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array
from saddlecast._kernels.bursts import Ending
from saddlecast._kernels.generator import Generator
from saddlecast._kernels.jit import borrowed, kernel, outlined_method
from saddlecast._norms.attack import CompiledAttack, call_reach, call_subgradient
from saddlecast._solvers.sgd.rows import Sampler
from saddlecast.losses import CompiledLoss, slopes, softmax_slopes
from saddlecast.optimizers import UpdateRule, find_step_sizes, take_step


class OptimizerState(NamedTuple):
    rule: UpdateRule
    penalties: Array  # For each weight, the ridge plus any weight decay that joins the gradient.
    buffer: Array
    memory: Array
    step_sizes: Array
    zeros: Array
    steps_taken: NDArray[np.int64]

    @classmethod
    def fresh(cls, rule: UpdateRule, ridges: Array) -> "OptimizerState":
        buffer, memory, sizes, zeros = np.zeros((4, ridges.size))
        return cls(rule, ridges + rule.coupled_decay, buffer, memory, sizes, zeros, np.zeros(1, np.int64))

    def restart(self) -> None:
        for array in (self.buffer, self.memory, self.steps_taken):
            array.fill(0)


class ScalarStepper(NamedTuple):
    """For one score. The gradient is the batch's mean of g·a + σ·∂ρ, where g and σ are the loss's `slopes`."""

    sampler: Sampler
    attack: CompiledAttack  # At the radius 1.
    optimizer: OptimizerState
    batch_size: int
    unit: float  # 1/d
    loss: CompiledLoss

    @outlined_method
    def take_steps(self, generator: Generator, x: Array, rates: Array, radii: Array) -> int:
        self, generator, x = borrowed((self, generator, x))
        sampler, attack, optimizer, batch_size, unit, loss = self
        share = 1 / batch_size
        scratch = np.zeros(x.size)
        gradient = np.empty(x.size)
        for k in range(rates.size):
            dual_norm = call_reach(attack.reach_address, (x, optimizer.zeros, attack.budgets))
            for j in range(x.size):
                gradient[j] = optimizer.penalties[j] * x[j]
            shrinkage = 0.0
            for b in range(batch_size):
                row, score, target, _ = sampler.draw(b, generator, x, scratch)
                slope, reach_slope = slopes(loss, score, target, radii[k] * dual_norm)
                shrinkage += share * radii[k] * reach_slope
                for j in range(x.size):
                    gradient[j] += share * slope * row[j]
            arguments = x, optimizer.zeros, attack.budgets, dual_norm, shrinkage, gradient, scratch
            call_subgradient(attack.subgradient_address, arguments)
            _update(optimizer, rates[k] * unit, x, gradient)
        return Ending.NONE.value


class Contrasts(NamedTuple):
    """Tables by pairs of classes, for one step."""

    dual_norms: Array  # ‖wⱼ − w_c‖*
    reaches: Array
    flows: Array  # The probability that the attack's loss moves from the true class j to c, summed over the batch.


class SoftmaxStepper(NamedTuple):
    """For several classes. The scores and the data's gradient are matrix products, in the precision of `batch`."""

    sampler: Sampler
    attack: CompiledAttack  # At the radius 1.
    optimizer: OptimizerState
    batch: NDArray[np.floating]  # Space for its rows.
    unit: float
    clean_share: float
    scored: Array  # Samplers score each sample at some weights. These are zeros, or empty where that will do.

    @outlined_method
    def take_steps(self, generator: Generator, x: Array, rates: Array, radii: Array) -> int:
        self, generator, x = borrowed((self, generator, x))
        batch = self.batch
        size, columns = batch.shape
        classes = x.size // columns
        by_pair = classes, classes
        contrasts = Contrasts(np.zeros(by_pair), np.zeros(by_pair), np.zeros(by_pair))
        scratch = np.empty(columns)
        labels = np.empty(size, np.int64)
        rounded = np.empty(x.size, batch.dtype)
        scores = np.empty((size, classes), batch.dtype)
        products = np.empty((classes, columns), batch.dtype)
        gradient = np.empty(x.size)
        for k in range(rates.size):
            for b in range(size):
                row, _, target, _ = self.sampler.draw(b, generator, self.scored, scratch)
                labels[b] = int(target) - 1
                place = batch[b]
                for j in range(columns):
                    place[j] = row[j]
            for j in range(x.size):
                rounded[j] = x[j]
            _find_reaches(self.attack, radii[k], x.reshape(classes, columns), labels, contrasts)
            np.dot(batch, rounded.reshape(classes, columns).T, scores)
            softmax_slopes(scores, labels, contrasts.reaches, self.clean_share, contrasts.flows)
            sums = np.dot(scores.T, batch, products).reshape(-1)
            for j in range(x.size):
                gradient[j] = sums[j] * (1 / size) + self.optimizer.penalties[j] * x[j]
            _add_attack(self.attack, radii[k] / size, x.reshape(classes, columns), contrasts, gradient)
            _update(self.optimizer, rates[k] * self.unit, x, gradient)
        return Ending.NONE.value


@kernel
def _find_reaches(
    attack: CompiledAttack, radius: float, weights: Array, labels: NDArray[np.int64], contrasts: Contrasts
) -> None:
    """Only contrasts with a class that is in the batch are needed. This also clears the flows."""
    dual_norms, reaches, flows = contrasts
    present = np.zeros(len(weights), np.bool_)
    for label in labels:
        present[label] = True
    for j in range(len(weights)):
        for c in range(j):
            if present[j] or present[c]:
                dual_norms[j, c] = call_reach(attack.reach_address, (weights[j], weights[c], attack.budgets))
                reaches[j, c] = reaches[c, j] = radius * dual_norms[j, c]
            flows[j, c] = flows[c, j] = 0.0


@kernel
def _add_attack(attack: CompiledAttack, factor: float, weights: Array, contrasts: Contrasts, gradient: Array) -> None:
    """Add each contrast's subgradient, weighted by the probability that flows between its two classes."""
    dual_norms, _, flows = contrasts
    by_class = gradient.reshape(weights.shape)
    for j in range(len(weights)):
        for c in range(j):
            flow = factor * (flows[j, c] + flows[c, j])
            if flow > 0:
                arguments = weights[j], weights[c], attack.budgets, dual_norms[j, c], flow, by_class[j], by_class[c]
                call_subgradient(attack.subgradient_address, arguments)


@kernel
def _update(state: OptimizerState, lr: float, x: Array, gradient: Array) -> None:
    state.steps_taken[0] += 1
    find_step_sizes(state.rule, lr, state.steps_taken[0], gradient, state.zeros, state.memory, state.step_sizes)
    take_step(state.rule, lr, state.step_sizes, gradient, x, state.buffer)
