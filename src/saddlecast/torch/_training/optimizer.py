"""Smoothed-GDA as a PyTorch optimizer."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD, Optimizer

from saddlecast._core.checks import real
from saddlecast.minimax.sets import ConvexSet

Projection = Callable[[Tensor], Tensor] | ConvexSet
_Group = dict[str, Any]
_Parameters = Iterable[Tensor] | Iterable[_Group]


def project_simplex(points: Tensor) -> Tensor:
    """The nearest non-negative weights that sum to 1, along the last axis.

    They are max(v − θ, 0), where θ is the largest over k of (the sum of the k largest entries − 1)/k.

    Examples:
        >>> project_simplex(torch.tensor([0.5, -1.0, 1.0]))
        tensor([0.2500, 0.0000, 0.7500])
    """
    shifted = points - points.amax(-1, keepdim=True)  # Otherwise a huge entry would round away the 1 below.
    sums = shifted.sort(-1, descending=True).values.cumsum(-1)
    counts = torch.arange(1, points.shape[-1] + 1, device=points.device)
    return (shifted - ((sums - 1) / counts).amax(-1, keepdim=True)).clamp_min(0)


class SmoothedGDA(Optimizer):
    """Smoothed gradient descent-ascent for min over x of max over y of f(x, y) (Zhang, Xiao, Sun and Luo, 2020).

        x⁺ = P(x − c·(∇ₓf(x, y) + p·(x − z)))      y⁺ = P(y + α·∇ᵧf(x⁺, y))      z⁺ = z + β·(x⁺ − z)

    `step(closure)` is this iteration exactly. Each primal parameter group is a block that sees the blocks before it,
    so the closure runs once for each, and once more if there are dual parameters. `step()` moves everything from the
    gradients that are already there, which is the form that `torch.amp.GradScaler` calls.

    Any group may set its own `lr`, `smoothing`, `averaging` and `project`. A scheduler on this optimizer drives every
    group; one on the primal optimizer leaves α alone.

    Args:
        params: x, as parameters or parameter groups. Or any optimizer over them, whose step replaces the plain one.
        dual: y, as parameters or parameter groups. `state_dict` holds their values, since no model does.
        lr: c. Leave it out when `params` is an optimizer.
        dual_lr: α.
        smoothing: p, the weight of the proximal term (p/2)‖x − z‖² about the anchor z.
            Its gradient is added to `.grad` in place.
        averaging: β. With 1, or with p = 0, this is plain alternating descent-ascent.
        project: Applied to each primal tensor, now and after every step: a function of a tensor, or a set from
            `saddlecast.minimax.sets`, which goes through NumPy.
        dual_project: The same for each dual tensor, such as `project_simplex`.

    Examples:
        >>> x, y = torch.ones(1, requires_grad=True), torch.ones(1, requires_grad=True)
        >>> optimizer = SmoothedGDA([x], [y], lr=1.0, dual_lr=1.0, smoothing=1.0, averaging=0.5)
        >>> def closure():
        ...     optimizer.zero_grad()
        ...     value = (x * y).sum()
        ...     value.backward()
        ...     return value
        >>> for _ in range(60):
        ...     _ = optimizer.step(closure)
        >>> abs(x.item()) < 1e-6
        True
    """

    def __init__(
        self,
        params: _Parameters | Optimizer,
        dual: _Parameters = (),
        *,
        lr: float | None = None,
        dual_lr: float | None = None,
        smoothing: float,
        averaging: float,
        project: Projection | None = None,
        dual_project: Projection | None = None,
    ) -> None:
        if isinstance(params, Optimizer):
            if lr is not None:
                raise ValueError("lr belongs to the primal optimizer when params is one. Set it there only.")
            self.primal = params
        elif lr is None:
            raise ValueError("lr is missing. Give the primal step, or pass an optimizer as params.")
        else:
            self.primal = SGD(params, lr=real("lr", lr, low=0))
        self._dual_defaults = {"lr": dual_lr, "project": dual_project}
        own = {"smoothing": smoothing, "averaging": averaging, "project": project, "dual": False}
        super().__init__(list(self.primal.param_groups), self.primal.defaults | own)
        if isinstance(dual, Tensor):
            raise TypeError("dual must be a list of tensors or of parameter groups. Write [y] for one tensor.")
        members: list[Any] = list(dual)
        for group in [{"params": members}] if members and isinstance(members[0], Tensor) else members:
            self.add_param_group(group | {"dual": True})

    def add_param_group(self, param_group: _Group) -> None:
        """Add a primal block, or a dual group if it holds `"dual": True`."""
        dual = param_group.get("dual", False)
        settings = self.defaults | (self._dual_defaults if dual else {}) | param_group
        if dual:
            param_group = self._dual_defaults | param_group
            real("dual_lr", settings["lr"], low=0)
        elif settings.get("maximize"):
            raise ValueError("The primal optimizer must descend. Drop maximize=True, and pass y as dual.")
        real("smoothing", settings["smoothing"], low=0)
        if real("averaging", settings["averaging"], low=0, high=1) == 0:
            raise ValueError("averaging must be above 0, or the anchor never moves.")
        if not (isinstance(settings["project"], ConvexSet | None) or callable(settings["project"])):
            raise TypeError(f"A projection must be a function or a convex set, not {settings['project']!r}.")
        super().add_param_group(param_group)
        self.primal.param_groups = self._groups(dual=False)
        _project(param_group)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Make one iteration, and return what the closure first returned.

        Args:
            closure: Clears the gradients, computes f, calls `backward` and returns f.
        """
        values = []

        def evaluate() -> Any:
            with torch.enable_grad():
                values.append(closure() if closure else None)
            return values[-1]

        blocks, duals = self._groups(dual=False), self._groups(dual=True)
        for block in blocks:
            for x in block["params"]:
                if "anchor" not in self.state[x]:
                    self.state[x]["anchor"] = x.detach().clone()
        try:
            for updated in [[block] for block in blocks] if closure else [blocks]:
                self._descend(updated, evaluate if closure else None)
        finally:
            self.primal.param_groups = blocks
        if duals:
            evaluate()
        for group in duals:
            for y in group["params"]:
                if y.grad is not None:
                    y.add_(y.grad, alpha=float(group["lr"]))
            _project(group)
        for block in blocks:
            for x in block["params"]:
                self.state[x]["anchor"].lerp_(x, block["averaging"])
        return values[0] if values else None

    def state_dict(self) -> dict[str, Any]:
        """The anchors, the settings, the dual values and the primal optimizer's state. Projections are left out."""
        state = super().state_dict()
        for group in state["param_groups"]:
            del group["project"]
        duals = [y.detach() for group in self._groups(dual=True) for y in group["params"]]
        return state | {"primal": self.primal.state_dict()["state"], "dual": duals}

    @torch.inference_mode(False)  # The state is changed in place by later steps.
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore what `state_dict` returned, keeping this optimizer's projections."""
        if not {"primal", "dual"} <= state_dict.keys():
            raise ValueError(
                "This state has no anchors or dual variables, so the run would not continue where it stopped. "
                "Save SmoothedGDA's own state_dict(), not the primal optimizer's."
            )
        duals = [y for group in self._groups(dual=True) for y in group["params"]]
        shapes, saved = ([tuple(y.shape) for y in side] for side in (duals, state_dict["dual"]))
        if shapes != saved:
            raise ValueError(f"The saved dual variables have shapes {saved}, and this optimizer's have {shapes}.")
        projections = [group["project"] for group in self.param_groups]
        super().load_state_dict(state_dict)
        for group, project in zip(self.param_groups, projections, strict=True):
            group["project"] = project
        # Loading replaces an optimizer's groups with copies, and the two must go on sharing theirs.
        self.primal.param_groups = self._groups(dual=False)
        self.primal.load_state_dict(self.primal.state_dict() | {"state": state_dict["primal"]})
        self.primal.param_groups = self._groups(dual=False)
        for parameter, state in [*self.state.items(), *self.primal.state.items()]:
            for name, value in state.items():
                # A fused step pairs a parameter with its state in the order of their memory, so the layouts must match.
                if isinstance(value, Tensor) and value.ndim and value.shape == parameter.shape and not value.is_sparse:
                    state[name] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)
                elif isinstance(value, Tensor):
                    state[name] = value.clone()
        for y, value in zip(duals, state_dict["dual"], strict=True):
            y.detach().copy_(value)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"primal": self.primal, "_dual_defaults": self._dual_defaults}

    def _groups(self, *, dual: bool) -> list[_Group]:
        return [group for group in self.param_groups if group["dual"] == dual]

    def _descend(self, blocks: list[_Group], evaluate: Callable[[], Any] | None) -> None:
        """Let the primal optimizer take its step on K = f + (p/2)‖x − z‖², in these blocks only."""

        def smoothed() -> Any:
            value = evaluate() if evaluate else None
            with torch.no_grad():
                for block in blocks:
                    for x in block["params"]:
                        if x.grad is None or not block["smoothing"]:
                            continue
                        gap = x - self.state[x]["anchor"]
                        proximal = gap.sparse_mask(x.grad.coalesce()) if x.grad.is_sparse else gap
                        x.grad.add_(proximal, alpha=block["smoothing"])
                        if value is not None:  # A line search needs the value that goes with the gradient.
                            value = value + block["smoothing"] / 2 * gap.square().sum().item()
            return value

        self.primal.param_groups = blocks
        if evaluate:
            self.primal.step(smoothed)
        else:
            smoothed()
            self.primal.step()
        for block in blocks:
            _project(block)


@torch.no_grad()
def _project(group: _Group) -> None:
    project = group["project"]
    if project is None:
        return
    for tensor in group["params"]:
        if isinstance(project, ConvexSet):
            tensor.copy_(torch.as_tensor(project.project(tensor.cpu().double().numpy())))
        else:
            tensor.copy_(project(tensor))
