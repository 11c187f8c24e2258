"""Any optimizer on any attack. The norm and the step sizes are reached by address, so one kernel serves them all."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array
from saddlecast._kernels.generator import Generator
from saddlecast._kernels.jit import borrowed, kernel, method
from saddlecast._norms.attack import CompiledAttack, call_reach, call_subgradient
from saddlecast.losses import CompiledLoss, softmax_slopes, worst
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


class ScalarStepper(NamedTuple):
    """For one score. The gradient is the batch's mean of g·a + |g|·∂ρ."""

    sampler: Any
    attack: CompiledAttack
    optimizer: OptimizerState
    batch_size: int
    unit: float  # 1/d
    loss: CompiledLoss

    @method
    def take_steps(self, generator: Generator, x: Array, rates: Array) -> int:
        self, generator, x = borrowed((self, generator, x))
        sampler, attack, zeros, share = self.sampler, self.attack, self.optimizer.zeros, 1 / self.batch_size
        scratch, gradient, penalties = np.zeros(x.size), np.empty(x.size), self.optimizer.penalties
        for k in range(rates.size):
            reach, abs_slope = call_reach(attack.reach_address, (x, zeros, attack.budgets)), 0.0
            for j in range(x.size):
                gradient[j] = penalties[j] * x[j]
            for b in range(self.batch_size):
                row, score, target, _ = sampler.draw(b, generator, x, scratch)
                slope = share * worst(self.loss, score, target, reach)[1]
                abs_slope += abs(slope)
                for j in range(x.size):
                    gradient[j] += slope * row[j]
            call_subgradient(
                attack.subgradient_address, (x, zeros, attack.budgets, reach, abs_slope, gradient, scratch)
            )
            _update(self.optimizer, rates[k] * self.unit, x, gradient)
        return 0


class SoftmaxStepper(NamedTuple):
    """For several classes. The scores and the data's gradient are matrix products, in the precision of `batch`."""

    sampler: Any
    attack: CompiledAttack
    optimizer: OptimizerState
    batch: NDArray[np.floating]  # Space for its rows.
    unit: float
    scored: Array  # Samplers score each sample at some weights. These are zeros, or empty where that will do.

    @method
    def take_steps(self, generator: Generator, x: Array, rates: Array) -> int:
        self, generator, x = borrowed((self, generator, x))
        batch, (size, columns) = self.batch, self.batch.shape
        classes, scratch, labels = x.size // columns, np.empty(columns), np.empty(size, np.int64)
        rounded, products = np.empty((classes, columns), batch.dtype), np.empty((classes, columns), batch.dtype)
        scores, gradient = np.empty((size, classes), batch.dtype), np.empty(x.size)
        reaches, flows, flat = np.zeros((classes, classes)), np.zeros((classes, classes)), rounded.reshape(-1)
        for k in range(rates.size):
            for b in range(size):
                row, _, target, _ = self.sampler.draw(b, generator, self.scored, scratch)
                labels[b], place = int(target) - 1, batch[b]
                for j in range(columns):
                    place[j] = row[j]
            for j in range(x.size):
                flat[j] = x[j]
            _find_reaches(self.attack, x.reshape(classes, columns), labels, reaches, flows)
            softmax_slopes(np.dot(batch, rounded.T, scores), labels, reaches, flows)
            sums = np.dot(scores.T, batch, products).reshape(-1)
            _assemble(self.attack, self.optimizer.penalties, x, sums, reaches, flows, 1 / size, gradient)
            _update(self.optimizer, rates[k] * self.unit, x, gradient)
        return 0


@kernel
def _find_reaches(
    attack: CompiledAttack, weights: Array, labels: NDArray[np.int64], reaches: Array, flows: Array
) -> None:
    """Only contrasts with a class that is in the batch are needed. This also clears the flows."""
    present = np.zeros(len(weights), np.bool_)
    for label in labels:
        present[label] = True
    for j in range(len(weights)):
        for c in range(j):
            if present[j] or present[c]:
                reach = call_reach(attack.reach_address, (weights[j], weights[c], attack.budgets))
                reaches[j, c] = reaches[c, j] = reach
            flows[j, c] = flows[c, j] = 0.0


@kernel
def _assemble(
    attack: CompiledAttack,
    penalties: Array,
    x: Array,
    sums: NDArray[np.floating],
    reaches: Array,
    flows: Array,
    share: float,
    gradient: Array,
) -> None:
    """The whole gradient. A contrast's ∂ρ is weighted by the probability that flows between its two classes."""
    for j in range(x.size):
        gradient[j] = share * sums[j] + penalties[j] * x[j]
    weights, by_class = x.reshape(len(flows), -1), gradient.reshape(len(flows), -1)
    for j in range(len(flows)):
        for c in range(j):
            flow = share * (flows[j, c] + flows[c, j])
            if flow > 0:
                arguments = weights[j], weights[c], attack.budgets, reaches[j, c], flow, by_class[j], by_class[c]
                call_subgradient(attack.subgradient_address, arguments)


@kernel
def _update(state: OptimizerState, lr: float, x: Array, gradient: Array) -> None:
    state.steps_taken[0] += 1
    find_step_sizes(state.rule, lr, state.steps_taken[0], gradient, state.zeros, state.memory, state.step_sizes)
    take_step(state.rule, lr, state.step_sizes, gradient, x, state.buffer)
