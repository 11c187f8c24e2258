"""A classifier as a graph, and its claim to be robust as a query."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from saddlecast.torch._model import Classifier
from saddlecast.torch._outputs import scores_in, two_logits
from saddlecast.torch._threat import ThreatModel
from saddlecast.torch._wrappers import fixed_batch_size, unwrapped

from .bounds.query import Query, crown_bound
from .bounds.regions import region_of
from .graph.affine import Scale
from .graph.graph import Graph
from .graph.nonlinear import Curve
from .graph.rounding import Rounding
from .readers.arithmetic import arithmetic_of
from .readers.onnx_network import OnnxNetwork
from .readers.tape import Tape
from .readers.tracing import keeping_no_stand_ins, refusal, trace

_SATURATED = 8.0  # Past this difference of logits, one that is recovered from probabilities is imprecise.
_SUSPECTS = 4  # How many rows whose logits are unlike the graph's to look into.
_LONE_ROWS = 3


class Recorded(NamedTuple):
    """The graph of a model's logits, and whether the model passes them through a last softmax or sigmoid."""

    graph: Graph
    is_squashed: bool


def record(classifier: Classifier, model: nn.Module, images: Tensor, *, rows: int = 2, for_proof: bool) -> Recorded:
    """Pass that many rows, shaped like these images, through the model.

    `model` is the classifier's own, or a wrapper around it. The classifier must have seen a real batch.
    """
    if any(isinstance(part, torch.jit.ScriptModule) for part in model.modules()):
        raise refusal("a TorchScript module, which hides its operations")
    rows = 1 if isinstance(model, OnnxNetwork) else fixed_batch_size(model) or rows
    tape = Tape(tuple(images.shape[1:]), rows, model_dtype(model, images), images.device, for_proof)
    with keeping_no_stand_ins(model):
        output = trace(lambda batch: scores_in(model(batch), classifier.warn_once), tape)
    graph = tape.graph_of(output)
    if graph.sizes[-1] > 1 or not classifier.gives_probabilities:
        return Recorded(graph, output.is_softmax)
    last = graph.nodes.get(graph.output)
    if last and isinstance(last.operation, Curve) and last.operation.function is torch.sigmoid:
        return Recorded(graph.up_to(last.inputs[0]), is_squashed=True)
    if not for_proof:
        raise refusal("a probability that does not come straight from a sigmoid")
    two, one = output.per_entry(2.0), output.per_entry(1.0)
    lead = output.elementwise(Scale(two, -one, one, operations=2))  # p − (1 − p) has the sign of the logit.
    return Recorded(tape.graph_of(lead), is_squashed=False)


def model_dtype(model: nn.Module, images: Tensor) -> torch.dtype:
    """The type in which `Classifier` runs the model."""
    tensors = [*model.parameters(), *model.buffers()]
    return next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), images.dtype)


def class_weights(outputs: int, like: Tensor) -> Tensor:
    """Each class's logit, in a row, as a linear function of a model's outputs."""
    identity = torch.eye(outputs, dtype=like.dtype, device=like.device)
    return two_logits(identity).T if outputs == 1 else identity


def wrong_classes(labels: Tensor, classes: int) -> Tensor:
    """For each row, every class but its label."""
    others = torch.arange(classes - 1, device=labels.device)
    return others + (others >= labels[:, None])


@dataclass(frozen=True, eq=False)
class Recording:
    """A classifier's graph in float64, vouched for as what the model computes.

    Attributes:
        is_squashed: As in `Recorded`.
        home: The device of the graph's constants.
        least_margin: Below this, a last softmax or sigmoid could round two different logits to a tie.
    """

    graph: Graph
    is_squashed: bool
    rounding: Rounding
    least_margin: float
    home: torch.device

    @classmethod
    def of(cls, classifier: Classifier, images: Tensor) -> "Recording":
        """Record the model twice, on batches of two sizes and with and without gradients. The graphs must be one."""
        model = unwrapped(classifier.model)
        with torch.enable_grad():
            graph, is_squashed = record(classifier, model, images, rows=2, for_proof=True)
        lone_answers = _lone_answers(classifier, images)  # In between, so that any state that they leave shows.
        with torch.no_grad():
            again = record(classifier, model, images, rows=3, for_proof=True).graph
        if not graph.same_as(again):
            raise refusal(
                "a model that changes between calls: it is random, has a state, or depends on the batch's size"
            )
        arithmetic = arithmetic_of(graph, model_dtype(model, images), images.device)
        outputs = graph.sizes[-1]
        roundings = 64 if outputs == 1 and is_squashed else 10 * (1 + math.log(outputs))
        home = torch.device("cpu") if images.is_mps else images.device
        recording = cls(graph, is_squashed, graph.rounding(arithmetic), roundings * arithmetic.roundoff, home)
        for row, logits in lone_answers:
            recording.check(classifier, row, logits)
        return recording

    def query(self, threat: ThreatModel, images: Tensor, labels: Tensor) -> Query:
        """The claim that each image's label has the largest logit all over its ball."""
        images, labels = images.to(self.home).double(), labels.to(self.home)
        logits = class_weights(self.graph.sizes[-1], images)
        weights = (logits[labels, None] - logits[wrong_classes(labels, len(logits))])[:, :, None]
        offsets = torch.full_like(weights[..., 0], -self.least_margin)
        return Query(self.graph, self.rounding, region_of(threat, images), weights, offsets)

    @torch.no_grad()
    def check(self, classifier: Classifier, images: Tensor, logits: Tensor) -> None:
        """Refuse a model whose real logits are further from the graph's than rounding explains.

        Code that inspects its input's type can take another path for a real image than it did for the stand-in.
        """
        if (shape := tuple(images.shape[1:])) != self.graph.input_shape:
            raise ValueError(f"The rows must have one shape, not {self.graph.input_shape} and {shape}.")
        from_probabilities = classifier.gives_probabilities  # The logits are then the logarithms of the outputs.
        images, logits = images.to(self.home), logits.to(self.home).double()
        if from_probabilities and not self.is_squashed:  # The graph gives the probabilities themselves.
            logits = logits.exp()
        predicted = logits.argmax(1)
        real = logits.amax(1, keepdim=True) - logits.gather(1, wrong_classes(predicted, logits.shape[1]))
        query = self.query(ThreatModel(0, "linf", None), images, predicted)
        recorded = (query.objectives @ self.graph(images.double())[..., None])[..., 0]
        most = _SATURATED if from_probabilities and self.is_squashed else math.inf
        tolerance = 1e-3 * (1 + real.clamp(max=most))
        excess = (recorded.clamp(max=most) - real.clamp(max=most)).abs() / tolerance
        largest, cases = excess.nan_to_num(0).max(1)
        rows = largest.argsort(descending=True)[:_SUSPECTS]
        rows = rows[largest[rows] > 1]
        if not len(rows):
            return
        # The claim that the graph's difference of logits lies wholly on one side of the real one.
        places = rows, cases[rows]
        signs = (recorded - real)[places].sign()
        weights = (signs[:, None] * query.objectives[places])[:, None, None]
        offsets = (-signs * real[places] - tolerance[places] / 2)[:, None, None]
        if (crown_bound(replace(query[rows], weights=weights, offsets=offsets)) > 0).any():
            raise refusal(
                "a model that computes one thing for real inputs, and another when it is recorded: it may remember its "
                "last input, or depend on the batch's size"
            )


@torch.no_grad()
def _lone_answers(classifier: Classifier, images: Tensor) -> list[tuple[Tensor, Tensor]]:
    """A few rows, each with its logits in a batch of its own, as in service. Empty if the model needs larger ones."""
    model = unwrapped(classifier.model)
    rows = [images[:1], *images[:_LONE_ROWS].split(1)]
    try:
        return [(row, classifier.forward(row, wrapper=model)) for row in rows]
    except (ValueError, TypeError, RuntimeError, IndexError, AssertionError):
        return []
