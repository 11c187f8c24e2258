from dataclasses import KW_ONLY, dataclass

from saddlecast._core.checks import Array, real

from ._optimizer import Optimizer, Settings, UpdateRule, below_one


@dataclass(frozen=True)
class SGD(Optimizer):
    """b ← momentum·b + g, and then w ← w − lr·b. With `nesterov`, w ← w − lr·(g + momentum·b).

    The gradient g includes `weight_decay`·w.
    """

    momentum: float = 0.0
    _: KW_ONLY
    nesterov: bool = False
    weight_decay: float = 0.0

    _rotation_equivariant = True

    def __post_init__(self) -> None:
        super().__post_init__()
        below_one("momentum", self.momentum)
        real("weight_decay", self.weight_decay, low=0)
        if self.nesterov and not self.momentum:
            raise ValueError("nesterov needs a momentum above 0, such as momentum=0.9.")

    @staticmethod
    def _step_sizes(
        lr: float, step: int, settings: Settings, gradient: Array, variance: Array, memory: Array, out: Array
    ) -> None:
        for j in range(out.size):
            out[j] = lr

    def _rule(self) -> UpdateRule:
        beta = float(self.momentum)
        return UpdateRule(
            step_sizes_address=self._address(),
            settings=(0.0, 0.0, 0.0),
            beta=beta,
            c=1.0,
            e=beta * beta if self.nesterov else beta,
            f=1 + beta if self.nesterov else 1.0,
            coupled_decay=float(self.weight_decay),
            decoupled_decay=0.0,
            # The exponent is tuned, on one weight held at zero by an ℓ1 term, at momenta of 0.5, 0.9 and 0.97.
            white_share=1.0 if self.nesterov else (1 - beta) ** 0.25,
        )

    def _natural_rate(self, second_moments: Array, batch_size: int) -> float:
        return (1 - self.momentum) * batch_size / float(second_moments.sum())

    @property
    def _plain(self) -> bool:
        return not (self.momentum or self.weight_decay)
